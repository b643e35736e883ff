#pragma once

#include "runtime/tensor.h"

/// Single elements of a row-major tensor of any type, by their positions.
namespace insitu {

/// The element's bytes, zero-extended.
uint64_t element_bits(const Tensor& tensor, int64_t position);
/// Of a tensor of integers or bools.
int64_t integer_at(const Tensor& tensor, int64_t position);
double real_at(const Tensor& tensor, int64_t position);

}  // namespace insitu
