#include "session/source.h"

#include <algorithm>
#include <filesystem>

#include "decoders/import.h"
#include "onnx/external_file.h"
#include "runtime/artifact.h"
#include "session/formats.h"
#include "session/snapshot.h"
#include "support/checksum.h"
#include "support/residency.h"

namespace insitu {
namespace {

namespace fs = std::filesystem;

std::string_view elements_of(const Tensor& tensor) {
  ensure(tensor.is_dense(), "a source's constants are row-major");
  return {reinterpret_cast<const char*>(tensor.data), static_cast<size_t>(tensor.byte_count())};
}

fs::path real_path(const fs::path& path) {
  std::error_code error;
  fs::path real = fs::canonical(path, error);
  if (error)
    fail(ErrorCode::NoSuchFile, "cannot find external data by way of '{}': {}", path.string(),
         error.message());
  return real;
}

onnx::ModelProto read_declarations(const PinnedSource::Parts& parts, onnx::Contents contents) {
  const PinnedFile& file = parts.file;
  const auto read = [&](int64_t offset, int64_t count) { return file.read(offset, count); };
  try {
    return read_model({onnx::without_weights(file.size(), read)}, {}, contents);
  } catch (const Error& error) {
    if (error.code() == ErrorCode::InvalidFile) refuse_by_extension(parts.name);
    throw;
  }
}

/// `path` is empty for a model that has no file.
void add_onnx_parts(PinnedSource::Parts& parts, const fs::path& path, const OpenOptions& options) {
  if (!options.initializers.empty()) {
    const Bytes whole = parts.file.read(0, parts.file.size());
    parts.file = PinnedFile(Bytes::holding(with_weights(whole.view, options.initializers)));
  }
  const onnx::ModelProto model = read_declarations(parts, onnx::Contents::Skip);
  parts.interface = interface_of(model);
  for (const std::string& location : model.external_files) {
    if (const auto given = options.data_files.find(location); given != options.data_files.end()) {
      parts.external.emplace(location, given->second);
    } else if (!options.data_folder.empty()) {
      const fs::path folder = real_path(options.data_folder);
      parts.external.emplace(location,
                             InputFile(onnx::find_external_file(folder, folder, location)));
    } else if (!path.empty()) {
      const fs::path folder = real_path(path.parent_path() / ".");
      parts.external.emplace(location, InputFile(onnx::find_external_file(
                                           folder, real_path(path).parent_path(), location)));
    }
  }
}

decoders::File file_of(const PinnedFile& file) {
  return {file.size(), [&file](int64_t offset, int64_t count) { return file.read(offset, count); }};
}

/// `pin` is told of each other file that the reader asks for, before that is looked up.
decoders::Declarations read_decoder_headers(const PinnedSource::Parts& parts,
                                            const std::function<void(const std::string&)>& pin) {
  const auto find = [&](const std::string& key) -> std::optional<decoders::File> {
    if (pin) pin(key);
    const auto found = parts.external.find(key);
    return found == parts.external.end() ? std::nullopt : std::optional(file_of(found->second));
  };
  return decoders::declarations_of(
      {parts.format == PinnedSource::Format::Gguf, parts.name, file_of(parts.file), find});
}

void add_decoder_parts(PinnedSource::Parts& parts, const fs::path& path) {
  const auto pin = [&](const std::string& key) {
    const std::string other =
        decoders::path_of(parts.format == PinnedSource::Format::Gguf, path, key);
    // A link that leads nowhere is opened too, so that it is an error and not a missing option.
    std::error_code ignored;
    if (path.empty() || !fs::exists(fs::symlink_status(other, ignored))) return;
    if (fs::exists(other, ignored) && !fs::is_regular_file(other, ignored))
      fail_at({.file = other}, ErrorCode::InvalidFile, "this is no ordinary file");
    parts.external.emplace(key, InputFile(other));
  };
  parts.interface = read_decoder_headers(parts, pin).interface;
}

void add_parts(PinnedSource::Parts& parts, const fs::path& path, const OpenOptions& options) {
  try {
    if (parts.format == PinnedSource::Format::Onnx) add_onnx_parts(parts, path, options);
    if (is_decoder(parts.format)) add_decoder_parts(parts, path);
  } catch (const Error& error) {
    if (!error.place().empty()) throw;
    throw error.at({.file = parts.name});
  }
}

PinnedSource open_artifact(LoadedArtifact model, std::string name) {
  return PinnedSource({.format = PinnedSource::Format::Artifact,
                       .name = std::move(name),
                       .interface = std::move(model.interface),
                       .variants = std::move(model.variants),
                       .other_cpus = std::move(model.other_cpus)});
}

PinnedSource open_once(const std::string& path, const OpenOptions& options) {
  const std::string config = decoders::path_of(false, path, "config.json");
  if (std::error_code ignored; !path.empty() && fs::is_regular_file(config, ignored)) {
    PinnedSource::Parts parts{PinnedSource::Format::Checkpoint, path,
                              PinnedFile(InputFile(config))};
    add_parts(parts, path, options);
    return PinnedSource(std::move(parts));
  }
  InputFile file(path);
  if (file.size() == 0) return PinnedSource::of_bytes(file.read(), path, {}, options);
  std::string start(std::min(file.size(), kTellingBytes), '\0');
  file.read_at(0, start);
  PinnedSource::Parts parts{format_of(start, path), path};
  if (parts.format == PinnedSource::Format::Artifact)
    return open_artifact(options.mmap ? read_artifact(file.map(), path) : read_artifact(file),
                         path);
  parts.file = PinnedFile(std::move(file));
  // Text is held whole, since all of it is read for any purpose.
  if (parts.format == PinnedSource::Format::Relax) parts.file.hold();
  add_parts(parts, path, options);
  return PinnedSource(std::move(parts));
}

}  // namespace

// Files that change while they are read could give a mixture of two models, so they are read again
// until they stand still, or at least give the same bytes twice.
PinnedSource PinnedSource::open(const std::string& path, const OpenOptions& options) {
  constexpr int kMostAttempts = 4;
  std::optional<Digest> earlier;
  for (int attempt = 0; attempt < kMostAttempts; ++attempt) {
    PinnedSource source = open_once(path, options);
    const auto is_in_place = [](const auto& entry) { return entry.second.is_in_place(); };
    if (source.parts().file.is_in_place() &&
        std::ranges::all_of(source.parts().external, is_in_place))
      return source;
    if (const Digest digest = source.digest(); std::exchange(earlier, digest) == digest)
      return source;
  }
  fail_at({.file = path}, ErrorCode::FileAccess,
          "the model's files keep changing while they are read");
}

PinnedSource PinnedSource::of_bytes(Bytes bytes, std::string name, std::vector<Tensor> constants,
                                    const OpenOptions& options) {
  const Format format = format_of(bytes.view, name);
  if (format == Format::Artifact) return open_artifact(read_artifact(bytes, name), name);
  Parts parts{.format = format,
              .name = std::move(name),
              .file = PinnedFile(std::move(bytes)),
              .constants = std::move(constants)};
  add_parts(parts, "", options);
  return PinnedSource(std::move(parts));
}

PinnedSource::PinnedSource(Parts parts)
    : parts_(std::make_shared<const Parts>(std::move(parts))),
      constants_checksum_(checksum_of_constants()) {}

uint64_t PinnedSource::checksum_of_constants() const {
  uint64_t sum = 0;
  for (const Tensor& constant : parts_->constants)
    sum = 3 * sum + checksum_of(elements_of(constant));
  return sum;
}

Digest PinnedSource::digest() const {
  Hasher hasher;
  hasher.add(parts_->format, parts_->file.digest(), parts_->external.size());
  for (const auto& [location, file] : parts_->external) hasher.add(location, file.digest());
  for (const Tensor& constant : parts_->constants)
    hasher.add(constant.dtype, constant.shape, digest_of_contents(elements_of(constant)));
  return hasher.finish();
}

ModelSource PinnedSource::read() const {
  const Place place{.file = name()};
  if (format() == Format::Artifact)
    fail_at(place, "this needs the model's source, not a compiled artifact");
  if (checksum_of_constants() != constants_checksum_) {
    fail_at(place, ErrorCode::SourceGone,
            "the model must be compiled for this, but its bytes are gone: its weights have changed "
            "since it was made; compile it again");
  }
  std::vector<const PinnedFile*> files = {&parts_->file};
  for (const auto& [location, file] : parts_->external) files.push_back(&file);
  const std::vector<Bytes> contents = take_snapshot(files);
  ModelSource source{format(), name(), contents[0], parts_->constants};
  for (const auto& [location, file] : parts_->external)
    source.external.emplace(location, contents[source.external.size() + 1]);
  return source;
}

onnx::ModelProto PinnedSource::outline() const {
  return read_declarations(*parts_, onnx::Contents::Scalars);
}

std::string PinnedSource::generation_settings() const {
  if (!is_decoder(format()))
    fail_at({.file = name()}, ErrorCode::InvalidFile, "this is no checkpoint and no GGUF file");
  return read_decoder_headers(*parts_, {}).generation_settings;
}

void PinnedSource::write_onnx(const std::string& path, const std::string& data_name) const {
  if (format() != Format::Onnx)
    fail_at({.file = name()}, ErrorCode::Unsupported, "only an ONNX model can be written as one");
  const ModelSource source = read();
  std::map<std::string, std::string> locations;
  for (const auto& [location, bytes] : source.external) {
    const std::string renamed =
        locations.empty() ? data_name : fmt::format("{}.{}", data_name, locations.size());
    AtomicFile file(fs::path(path).parent_path() / renamed);
    stream_bytes(bytes.view, bytes.owner, [&](std::string_view piece) { file.write(piece); });
    file.commit();
    locations[location] = renamed;
  }
  write_file(path, locations.empty()
                       ? source.bytes.view
                       : std::string_view(onnx::with_locations(source.bytes.view, locations)));
}

const ModelSource& Reading::get() {
  if (!read_) read_.emplace(source_.read()).feed = feed_;
  return *read_;
}

}  // namespace insitu
