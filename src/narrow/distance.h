#pragma once

#include "runtime/tensor.h"

namespace insitu::narrow {

/// The root mean square distance of `actual` from `expected`, as a share of the root mean square
/// of `expected`. Both are row-major and aligned, and floats may differ in their widths.
///
/// For integers and bools it is the share of the elements that differ. It is infinite if the shapes
/// differ, or if one tensor has a NaN or an infinity where the other has not the same.
double relative_error(const Tensor& expected, const Tensor& actual);

/// A row-major tensor of floats, rounded to another float type.
Tensor with_float_type(const Tensor& tensor, DType dtype);

}  // namespace insitu::narrow
