#include "narrow/distance.h"

#include <cmath>
#include <cstring>
#include <limits>

#include "runtime/elements.h"

namespace insitu::narrow {
namespace {

constexpr double kInfiniteError = std::numeric_limits<double>::infinity();

double element_value(const Tensor& tensor, int64_t i) {
  if (tensor.dtype == DType::F32) return reinterpret_cast<const float*>(tensor.data)[i];
  return decode_float(element_bits(tensor, i), tensor.dtype);
}

double share_that_differs(const Tensor& expected, const Tensor& actual) {
  const int64_t count = expected.element_count();
  int64_t differing = 0;
  for (int64_t i = 0; i < count; ++i)
    differing += static_cast<int64_t>(element_bits(expected, i) != element_bits(actual, i));
  return differing == 0 ? 0 : static_cast<double>(differing) / static_cast<double>(count);
}

}  // namespace

double relative_error(const Tensor& expected, const Tensor& actual) {
  if (expected.shape != actual.shape) return kInfiniteError;
  if (!is_float(expected.dtype)) return share_that_differs(expected, actual);
  double squares = 0;
  double distances = 0;
  for (int64_t i = 0, count = expected.element_count(); i < count; ++i) {
    const double want = element_value(expected, i);
    const double have = element_value(actual, i);
    if (std::isfinite(want) && std::isfinite(have)) {
      squares += want * want;
      distances += (have - want) * (have - want);
    } else if (want != have && !(std::isnan(want) && std::isnan(have))) {
      return kInfiniteError;
    }
  }
  if (distances == 0) return 0;
  return squares == 0 || std::isinf(distances) ? kInfiniteError : std::sqrt(distances / squares);
}

Tensor with_float_type(const Tensor& tensor, DType dtype) {
  Tensor converted = Tensor::allocate(dtype, tensor.shape);
  for (int64_t i = 0, count = tensor.element_count(); i < count; ++i) {
    const uint64_t bits = encode_float(element_value(tensor, i), dtype);
    std::memcpy(converted.data + i * size_of(dtype), &bits, size_of(dtype));
  }
  return converted;
}

}  // namespace insitu::narrow
