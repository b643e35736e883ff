#pragma once

#include <string>
#include <string_view>

#include "relax/syntax.h"
#include "runtime/tensor.h"

namespace insitu::relax {

/// Text that parses back to the same module, with one statement a line.
std::string to_string(const Module& module);
std::string to_string(const Expr& expr);

/// A Python string literal.
std::string quoted(std::string_view text);
/// A Python literal for one element. Infinities and NaN are spelt as float("inf") is.
std::string element_literal(DType dtype, uint64_t bits);
/// R.const(...) of a row-major tensor.
std::string constant_text(const Tensor& tensor);

}  // namespace insitu::relax
