#pragma once

#include <optional>

#include "kernel/scalar.h"

namespace insitu {

/// The byte cast<dtype>(round(value) + zero). Both are float32, and `zero` is a code of `dtype`.
struct Quantization {
  DType dtype;
  Scalar value;
  Scalar zero;
};
std::optional<Quantization> as_quantization(const Scalar& x);

/// The byte, if `x` is it less the constant `zero`, as a float32; otherwise null.
Scalar centred_code(const Scalar& x, const Scalar& zero);
/// The quantisation, if `x` is its byte less its zero point, as a float32.
std::optional<Quantization> as_round_trip(const Scalar& x);

}  // namespace insitu
