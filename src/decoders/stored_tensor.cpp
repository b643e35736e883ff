#include "decoders/stored_tensor.h"

#include <algorithm>

#include "support/error.h"

namespace insitu::decoders {

int64_t StoredTensor::byte_count() const {
  if (encoding == nullptr) return 0;
  const int64_t row = shape.empty() ? 1 : shape.back();
  if (row % encoding->block != 0) {
    fail(fmt::format("has rows of {} weights, but {} has blocks of {}", row, encoding->name,
                     encoding->block));
  }
  int64_t bytes = encoding->block_bytes;
  for (size_t d = 0; d < shape.size(); ++d) {
    const int64_t extent = d + 1 == shape.size() ? row / encoding->block : shape[d];
    if (shape[d] < 0 || __builtin_mul_overflow(bytes, extent, &bytes))
      fail("has a shape that is too large");
  }
  return bytes;
}

Bytes StoredTensor::read() const {
  const Bytes bytes = file.read(offset, byte_count());
  return {bytes.view.substr(0, byte_count()), bytes.owner};
}

void StoredTensor::fail(const std::string& problem) const {
  fail_at({.file = file.name}, ErrorCode::InvalidFile, "the tensor '{:.200}' {}", name, problem);
}

void add_tensors(StoredTensors& all, std::vector<StoredTensor> of_file) {
  std::ranges::stable_sort(of_file, {}, &StoredTensor::offset);
  const StoredTensor* previous = nullptr;
  for (const StoredTensor& tensor : of_file) {
    const int64_t bytes = tensor.byte_count();
    if (tensor.offset > tensor.file.size || bytes > tensor.file.size - tensor.offset) {
      tensor.fail(fmt::format(
          "takes {} bytes from {} on, but the file has only {}; it is cut short, so fetch it again",
          bytes, tensor.offset, tensor.file.size));
    }
    if (!all.emplace(tensor.name, tensor).second) tensor.fail("is stored twice");
    if (bytes == 0) continue;
    if (previous != nullptr && previous->offset + previous->byte_count() > tensor.offset)
      tensor.fail(fmt::format("overlaps the tensor '{:.200}'", previous->name));
    previous = &tensor;
  }
}

}  // namespace insitu::decoders
