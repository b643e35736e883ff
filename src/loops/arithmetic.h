#pragma once

#include <vector>

#include "kernel/scalar.h"
#include "loops/writer.h"

namespace insitu::loops {

/// The dtype of the registers that hold a value. Half-width floats are held as their bits.
DType register_dtype(DType dtype);

/// A unary or binary operation on arguments of `dtype`, with the meaning that scalar.h gives it.
Register lower_operation(ScalarOp op, DType dtype, const std::vector<Register>& args);
/// The byte that the float32 `value` rounds to, plus `zero`, saturated. `zero` is a float32 that
/// holds a whole number in the byte's range.
Register lower_quantization(DType to, Register value, Register zero);
/// The same less `zero`, as a float32.
Register lower_round_trip(DType through, Register value, Register zero);
Register lower_cast(DType to, DType from, Register value);

/// A function of real numbers, from Exp to Atanh, or Pow, Rem or Atan2, on float32 or float64.
Register lower_real_function(ScalarOp op, const std::vector<Register>& args);

}  // namespace insitu::loops
