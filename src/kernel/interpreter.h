#pragma once

#include <map>
#include <string>
#include <vector>

#include "kernel/kernel.h"
#include "runtime/tensor.h"

namespace insitu {

/// The value of each symbolic size, by name.
using SizeValues = std::map<std::string, int64_t>;

/// The value of an index that holds no axis.
int64_t evaluate(const Index& index, const SizeValues& sizes);
std::vector<int64_t> evaluate(const Indices& shape, const SizeValues& sizes);

/// Whether it is a float32 product with one matrix, which is interpreted some 30 times as fast.
bool is_matrix_product(const Piece& piece);

/// Runs a kernel element by element into a fresh tensor. Operands may have any strides.
///
/// This defines what a kernel means: it is the oracle for generated code, and the constant folder.
/// A failed Lookup throws Error; a load outside its tensor throws InternalError.
Tensor interpret(const Kernel& kernel, const std::vector<Tensor>& operands,
                 const SizeValues& sizes = {});

}  // namespace insitu
