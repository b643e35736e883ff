#include "runtime/builtin.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

#include "runtime/dtype.h"
#include "runtime/suppress_boxes.h"
#include "support/error.h"

namespace insitu {
namespace {

/// An unsigned number that sorts as the element does. NaN comes last, as in NumPy.
uint64_t sort_key(const std::byte* element, DType dtype, int64_t bytes) {
  uint64_t bits = 0;
  std::memcpy(&bits, element, bytes);
  const uint64_t sign = uint64_t{1} << (8 * bytes - 1);
  if (is_signed_integer(dtype)) return bits ^ sign;
  if (!is_float(dtype)) return bits;
  const uint64_t magnitude = bits & (sign - 1);
  if (std::isnan(decode_float(bits, dtype))) return UINT64_MAX;
  return (bits & sign) != 0 ? sign - magnitude : sign + magnitude;
}

void arg_sort(const int64_t* parameters, const std::byte* values, int64_t* order) {
  const auto dtype = static_cast<DType>(parameters[0]);
  const int64_t bytes = size_of(dtype);
  const int64_t columns = parameters[2];
  const bool descending = parameters[3] != 0;
  for (int64_t row = 0; row < parameters[1]; ++row, values += columns * bytes, order += columns) {
    std::iota(order, order + columns, 0);
    // Ties go by position, which makes the order stable with no buffer.
    std::sort(order, order + columns, [&](int64_t a, int64_t b) {
      const uint64_t left = sort_key(values + a * bytes, dtype, bytes);
      const uint64_t right = sort_key(values + b * bytes, dtype, bytes);
      return left == right ? a < b : (left < right) != descending;
    });
  }
}

}  // namespace

void run_builtin(Builtin builtin, const int64_t* parameters, void* const* tensors) {
  if (builtin == Builtin::SuppressBoxes) return suppress_boxes(parameters, tensors);
  ensure(builtin == Builtin::ArgSort, "the builtin is known");
  arg_sort(parameters, static_cast<const std::byte*>(tensors[0]),
           static_cast<int64_t*>(tensors[1]));
}

}  // namespace insitu
