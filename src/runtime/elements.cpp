#include "runtime/elements.h"

#include <cstring>

namespace insitu {

uint64_t element_bits(const Tensor& tensor, int64_t position) {
  const int64_t width = size_of(tensor.dtype);
  uint64_t bits = 0;
  std::memcpy(&bits, tensor.data + position * width, width);
  return bits;
}

int64_t integer_at(const Tensor& tensor, int64_t position) {
  const uint64_t bits = element_bits(tensor, position);
  if (!is_signed_integer(tensor.dtype)) return static_cast<int64_t>(bits);
  const int64_t spare = 64 - 8 * size_of(tensor.dtype);
  return static_cast<int64_t>(bits << spare) >> spare;
}

double real_at(const Tensor& tensor, int64_t position) {
  return is_float(tensor.dtype) ? decode_float(element_bits(tensor, position), tensor.dtype)
                                : static_cast<double>(integer_at(tensor, position));
}

}  // namespace insitu
