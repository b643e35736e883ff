#include "driver/source.h"

#include <sys/stat.h>

#include <algorithm>
#include <cctype>
#include <filesystem>

#include "relax/import.h"
#include "runtime/artifact.h"
#include "support/interruption.h"
#include "tape/import.h"

namespace insitu {
namespace {

constexpr int kMostReadings = 64;

std::string in_lower_case(std::string_view text) {
  std::string lower(text);
  for (char& letter : lower) letter = static_cast<char>(std::tolower(letter & 0xff));
  return lower;
}

void refuse_what_is_no_model(std::string_view bytes, const Place& place) {
  if (bytes.empty()) fail_at(place, "the file is empty");
  std::string start = in_lower_case(bytes.substr(0, 256));
  start.erase(0, start.find_first_not_of(" \t\r\n\xef\xbb\xbf"));
  if (start.starts_with("version https://git-lfs")) {
    fail_at(place, "this is a Git LFS pointer, not the model itself; fetch it with 'git lfs pull'");
  }
  if (start.starts_with("<!doctype") || start.starts_with("<html") || start.starts_with("<?xml")) {
    fail_at(place, "this is a web page, not a model; download the raw file instead");
  }
  if (bytes.starts_with("PK\x03\x04")) {
    fail_at(place, "this is a zip archive, such as a PyTorch checkpoint or an .npz, not a model");
  }
}

bool looks_like_text(std::string_view bytes) {
  if (bytes.starts_with("\xff\xfe") || bytes.starts_with("\xfe\xff")) return true;
  // A zero is let through for UTF-16 with no mark. ONNX has field tags and lengths among these.
  const std::string_view start = bytes.substr(0, 1024);
  return std::none_of(start.begin(), start.end(),
                      [](char byte) { return byte > 0 && byte < ' ' && std::isspace(byte) == 0; });
}

ModelSource::Format format_of(std::string_view bytes, const std::string& name) {
  const std::string lower = in_lower_case(name);
  if (looks_like_artifact(bytes) || lower.ends_with(".insitu"))
    return ModelSource::Format::Artifact;
  if (lower.ends_with(".onnx")) return ModelSource::Format::Onnx;
  if (lower.ends_with(".relax") || lower.ends_with(".py")) return ModelSource::Format::Relax;
  return looks_like_text(bytes) ? ModelSource::Format::Relax : ModelSource::Format::Onnx;
}

/// Empty for anything but a regular file.
std::string stamp_of(const std::string& path) {
  struct stat status = {};
  if (stat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) return "";
  return fmt::format("{} {} {} {} {}", status.st_dev, status.st_ino, status.st_size,
                     status.st_mtim.tv_sec, status.st_mtim.tv_nsec);
}

/// The name as the user wrote it, unless the working folder has changed since.
const std::string& path_to_read(const ModelSource& source) {
  if (stamp_of(source.name) == source.stamp) return source.name;
  if (stamp_of(source.path) == source.stamp) return source.path;
  fail_at({.file = source.name},
          "the model must be compiled again for this call, but its file has changed or gone");
}

Graph run_reader(const ModelSource& source, const ImportOptions& options) {
  if (source.format == ModelSource::Format::Artifact) {
    fail_at({.file = source.name}, "this needs the model's source, not a compiled artifact");
  }
  if (source.format == ModelSource::Format::Relax) {
    return import_relax(source.bytes.view, source.name, options, source.constants);
  }
  if (source.format == ModelSource::Format::Tape)
    return import_tape(source.bytes.view, source.constants, options);
  if (!source.path.empty()) return import_onnx_file(path_to_read(source), options, source.feed);
  return import_onnx_bytes(std::as_bytes(std::span(source.bytes.view)), options, source.bytes.owner,
                           source.feed);
}

}  // namespace

ModelSource source_from_bytes(Bytes bytes, std::string name) {
  refuse_what_is_no_model(bytes.view, {.file = name});
  return {format_of(bytes.view, name), std::move(name), std::move(bytes)};
}

ModelSource open_source(const std::string& path) {
  ModelSource source = source_from_bytes(map_file(path), path);
  if (source.format == ModelSource::Format::Relax) {
    source.bytes = Bytes::holding(std::string(source.bytes.view));
  } else if (source.format == ModelSource::Format::Onnx) {
    source.stamp = stamp_of(path);
    if (source.stamp.empty()) return source;
    source.path = std::filesystem::absolute(path);
    source.bytes = {};
  }
  return source;
}

// A wrong guess shows as a fault further on, where a tensor has a rank that does not suit its
// reader. So the guesses are searched, the last first, for those with which the whole model reads.
Graph import_source(const ModelSource& source, const ImportOptions& options) {
  std::exception_ptr first_failure;
  std::vector<Guess> path;
  std::vector<bool> reversed;
  for (int attempt = 0; attempt < kMostReadings; ++attempt) {
    ImportOptions chosen = options;
    for (const Guess& guess : path) chosen.assumed[guess.condition] = guess.taken ? 1 : 0;
    chosen.guesses = &path;
    try {
      return run_reader(source, chosen);
    } catch (const Error&) {
      if (!first_failure) first_failure = std::current_exception();
    }
    reversed.resize(path.size());
    while (!reversed.empty() && reversed.back()) reversed.pop_back();
    if (reversed.empty()) break;
    path.resize(reversed.size());
    path.back().taken = !path.back().taken;
    reversed.back() = true;
    allow_interruption();
  }
  std::rethrow_exception(first_failure);
}

OnnxInterface declared_interface(const ModelSource& source) {
  ensure(source.format == ModelSource::Format::Onnx, "only ONNX declares an interface");
  const Bytes bytes = source.path.empty() ? source.bytes : map_file(path_to_read(source));
  try {
    return read_onnx_interface(std::as_bytes(std::span(bytes.view)), source.feed);
  } catch (const Error& error) {
    Place place = error.place();
    place.file = source.name;
    throw Error(error.message(), place);
  }
}

Program::Signature declared_signature(const ModelSource& source) {
  const OnnxInterface declared = declared_interface(source);
  const auto ports_of = [](const auto& tensors) {
    std::vector<Program::Port> ports;
    for (const auto& tensor : tensors) {
      Program::Port& port = ports.emplace_back(Program::Port{tensor.name, tensor.dtype});
      for (size_t axis = 0; axis < tensor.shape.size(); ++axis) {
        port.shape.push_back({.extent = tensor.shape[axis], .text = tensor.dim_names[axis]});
      }
    }
    return ports;
  };
  return {ports_of(declared.inputs), ports_of(declared.outputs)};
}

}  // namespace insitu
