#include "session/formats.h"

#include <algorithm>
#include <array>
#include <cctype>

#include "runtime/artifact.h"

namespace insitu {
namespace {

using namespace std::string_view_literals;

constexpr std::string_view kExport = "export the model to ONNX";
constexpr std::string_view kOriginal = "give the ONNX model that it was converted from";
constexpr std::string_view kUnpack = "unpack it first";
constexpr std::string_view kWeightsAlone =
    "it holds no graph, so give the folder with its config.json, or export the model to ONNX";
constexpr std::string_view kFromTensorFlow = "convert it to ONNX, as tf2onnx does";

struct ForeignFormat {
  size_t offset;
  std::string_view mark;
  std::string_view what;
  std::string_view remedy;
};

constexpr std::array kMarks = std::to_array<ForeignFormat>({
    {0, "version https://git-lfs", "a Git LFS pointer, not the model itself",
     "fetch it with 'git lfs pull'"},
    {4, "ORTM", "a model in ONNX Runtime's own format (.ort)", kOriginal},
    {4, "TFL3", "a TensorFlow Lite model", kFromTensorFlow},
    {4, "ET1", "an ExecuTorch program", "give insitu the exported PyTorch program, or ONNX"},
    {0, "lmgg", "a GGML model, as whisper.cpp runs", kExport},
    {0, "ftrt", "a TensorRT engine", kOriginal},
    {0, "ptrt", "a TensorRT engine", kOriginal},
    {0, "7767517", "an ncnn model", kOriginal},
    {0, "RKNN", "a Rockchip RKNN model", kOriginal},
    {0, "\x89HDF", "an HDF5 file, such as a Keras model", kFromTensorFlow},
    {0, "\x93NUMPY", "a NumPy array, not a model", "give it as an input"},
    {0, "PK\x03\x04", "a zip archive, such as a PyTorch checkpoint, a Keras model or an .npz",
     kExport},
    {0, "\x80\x02", "a Python pickle, such as a PyTorch checkpoint", kExport},
    {0, "\x80\x03", "a Python pickle, such as a PyTorch checkpoint", kExport},
    {0, "\x80\x04", "a Python pickle, such as a PyTorch checkpoint", kExport},
    {0, "\x80\x05", "a Python pickle, such as a PyTorch checkpoint", kExport},
    {6, "\0\0{\""sv, "a safetensors file", kWeightsAlone},
    {0, "\177ELF", "a compiled library or program, such as one that TVM built",
     "give the model that it was built from"},
    {0, "\x1f\x8b", "a gzip archive", kUnpack},
    {0, "\x28\xb5\x2f\xfd", "a Zstandard archive", kUnpack},
    {0, "\3757zXZ", "an xz archive", kUnpack},
    {257, "ustar\0"sv, "a tar archive", kUnpack},
    {257, "ustar  \0"sv, "a tar archive", kUnpack},
});

/// These start with no mark of their own.
constexpr std::array kExtensions = std::to_array<ForeignFormat>({
    {0, ".pb", "a TensorFlow graph", kFromTensorFlow},
    {0, ".mlmodel", "a Core ML model", kExport},
    {0, ".pdmodel", "a PaddlePaddle model", "convert it to ONNX, as paddle2onnx does"},
    {0, ".caffemodel", "a Caffe model", kExport},
    {0, ".gguf", "a GGUF model whose start is damaged", "fetch it again"},
    {0, ".mnn", "an MNN model", kOriginal},
    {0, ".engine", "a TensorRT engine", kOriginal},
    {0, ".blob", "a model that OpenVINO compiled", kOriginal},
    {0, ".bin", "the weights of a model, such as OpenVINO's or ncnn's", "give its ONNX file"},
    {0, "data", "the external data of a model", "give its .onnx file"},
});

std::string in_lower_case(std::string_view text) {
  std::string lower(text);
  for (char& letter : lower) letter = static_cast<char>(std::tolower(letter & 0xff));
  return lower;
}

[[noreturn]] void refuse_format(const std::string& name, std::string_view what,
                                std::string_view remedy) {
  fail_at({.file = name}, ErrorCode::InvalidFile, "this is {}; {}", what, remedy);
}

void refuse_foreign_text(std::string_view start, const std::string& name) {
  std::string text = in_lower_case(start);
  text.erase(0, text.find_first_not_of(" \t\r\n\xef\xbb\xbf"));
  const auto has = [&](std::string_view part) { return text.find(part) != std::string::npos; };
  if ((text.starts_with('<') && has("ir_version")) || text.starts_with("ir_version") ||
      (text.starts_with('{') && (has("\"ir_version\"") || has("\"irversion\"")))) {
    refuse_format(name, "an ONNX model written as text",
                  "save it in the binary form, with onnx.save");
  }
  if (text.starts_with('<') && has("<net "))
    refuse_format(name, "a model in OpenVINO's IR format", kOriginal);
  if (text.starts_with('<') && (has("<html") || has("<!doctype html") || has("<error")))
    refuse_format(name, "a web page, not a model", "download the raw file instead");
  if (text.starts_with('<')) refuse_format(name, "an XML file, or a web page", "give an ONNX file");
  if (text.starts_with('{'))
    refuse_format(name, "a JSON file, such as a model's settings",
                  "give the model's ONNX file, or a checkpoint's folder");
}

bool looks_like_text(std::string_view start) {
  if (start.starts_with("\xff\xfe") || start.starts_with("\xfe\xff")) return true;
  // A zero is let through for UTF-16 with no mark. ONNX has field tags and lengths among these.
  return std::ranges::none_of(
      start, [](char byte) { return byte > 0 && byte < ' ' && std::isspace(byte) == 0; });
}

}  // namespace

ModelSource::Format format_of(std::string_view start, const std::string& name) {
  using enum ModelSource::Format;
  if (start.empty()) fail_at({.file = name}, ErrorCode::InvalidFile, "the file is empty");
  if (looks_like_artifact(start)) return Artifact;
  if (start.starts_with("GGUF")) return Gguf;
  start = start.substr(0, kTellingBytes);
  // ONNX starts with its version and the tag of a later field, and the names that follow could
  // spell any mark.
  const bool starts_as_onnx =
      start.size() > 2 && start[0] == '\x08' && start[1] > 0 && start[1] < ' ' && start[2] > '\x0f';
  for (const auto& [offset, mark, what, remedy] : kMarks) {
    if (!starts_as_onnx && start.substr(std::min(offset, start.size())).starts_with(mark))
      refuse_format(name, what, remedy);
  }
  if (looks_like_text(start)) refuse_foreign_text(start, name);
  const std::string lower = in_lower_case(name);
  if (lower.ends_with(".insitu")) return Artifact;
  if (lower.ends_with(".onnx")) return Onnx;
  if (lower.ends_with(".relax") || lower.ends_with(".py")) return Relax;
  return looks_like_text(start) ? Relax : Onnx;
}

void refuse_by_extension(const std::string& name) {
  for (const ForeignFormat& format : kExtensions) {
    if (in_lower_case(name).ends_with(format.mark))
      refuse_format(name, fmt::format("no ONNX model, and by its name {}", format.what),
                    format.remedy);
  }
}

}  // namespace insitu
