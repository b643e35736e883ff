#pragma once

#include <optional>
#include <random>
#include <string>

#include "runtime/tensor.h"

/// Row-major tensors of any type, an element at a time.
namespace insitu::cli {

/// The same numbers in another type, if they all fit. A float may be rounded to another float.
std::optional<Tensor> convert(const Tensor& tensor, DType dtype);

/// Normal floats. Integers are 0 or 1, which serve as indices and masks alike.
Tensor random_tensor(DType dtype, std::vector<int64_t> shape, std::mt19937_64& generator);

/// Nested lists, a row to a line, with the middle of a large tensor left out.
std::string format_elements(const Tensor& tensor);

}  // namespace insitu::cli
