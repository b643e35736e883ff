#include "decoders/safetensors.h"

#include <algorithm>
#include <cstring>

#include "decoders/config.h"
#include "support/error.h"

namespace insitu::decoders {
namespace {

/// The file starts with the length of its header, which the format limits.
constexpr int64_t kLengthBytes = 8;
constexpr uint64_t kMostSafetensorsHeaderBytes = 100'000'000;

int64_t header_length(const File& file) {
  const Place place{.file = file.name};
  if (file.size < kLengthBytes)
    fail_at(place, ErrorCode::InvalidFile, "the file is cut short, so fetch it again");
  const Bytes start = file.read(0, kLengthBytes);
  if (start.view.starts_with("version ")) {
    fail_at(place, ErrorCode::InvalidFile,
            "this is a Git LFS pointer, not the weights; fetch them with 'git lfs pull'");
  }
  uint64_t length = 0;
  std::memcpy(&length, start.view.data(), sizeof length);
  if (length > kMostSafetensorsHeaderBytes)
    fail_at(place, ErrorCode::InvalidFile, "this is no safetensors file");
  if (static_cast<int64_t>(length) > file.size - kLengthBytes)
    fail_at(place, ErrorCode::InvalidFile, "its header is cut short, so fetch the file again");
  return static_cast<int64_t>(length);
}

std::vector<int64_t> sizes_in(const StoredTensor& tensor, const Json& entry, const char* key) {
  const auto is_size = [](const Json& x) {
    return x.is_number_unsigned() && x.get<uint64_t>() <= INT64_MAX / 2;
  };
  const Json& list = Config(entry).at(key);
  if (!list.is_array() || !std::all_of(list.begin(), list.end(), is_size))
    tensor.fail(fmt::format("has no list of sizes for its {}", key));
  return list.get<std::vector<int64_t>>();
}

}  // namespace

std::vector<StoredTensor> read_safetensors(const File& file) {
  const int64_t length = header_length(file);
  const Json header =
      parse_object(file.read(kLengthBytes, length).view.substr(0, length), file.name);
  std::vector<StoredTensor> tensors;
  for (const auto& [name, entry] : header.items()) {
    if (name == "__metadata__") continue;
    StoredTensor tensor{name, file};
    if (!Config(entry).at("dtype").is_string()) tensor.fail("has no dtype");
    tensor.type_name = entry.at("dtype").get<std::string>();
    for (const Encoding& encoding : encodings()) {
      if (!encoding.has_blocks() && encoding.name == tensor.type_name) tensor.encoding = &encoding;
    }
    tensor.shape = sizes_in(tensor, entry, "shape");
    const std::vector<int64_t> range = sizes_in(tensor, entry, "data_offsets");
    if (range.size() != 2) tensor.fail("needs two data_offsets");
    if (tensor.encoding != nullptr && range[1] - range[0] != tensor.byte_count()) {
      tensor.fail(fmt::format("has {} bytes, but its shape and dtype need {}", range[1] - range[0],
                              tensor.byte_count()));
    }
    tensor.offset = kLengthBytes + length + range[0];
    tensors.push_back(std::move(tensor));
  }
  return tensors;
}

}  // namespace insitu::decoders
