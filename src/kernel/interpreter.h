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

/// What a running kernel reads and writes.
struct KernelFrame {
  std::vector<Tensor> operands;  ///< Row-major, if LoadBytes reads them.
  std::vector<Tensor> locals;
  Tensor result;
  const SizeValues* sizes = nullptr;

  const Tensor& tensor(Source source) const;
  /// Whether `index` is evidently in [0, extent) at every value of its axes.
  bool is_within(const Index& index, int64_t extent) const;
};

/// With a fresh result, and no stages yet.
KernelFrame make_frame(const Kernel& kernel, const std::vector<Tensor>& operands,
                       const SizeValues& sizes);
/// Runs one piece, into a tensor that exists already.
void interpret(const Piece& piece, const KernelFrame& frame, const Tensor& destination);

/// Runs a kernel element by element into a fresh tensor. Operands may have any strides.
///
/// This defines what a kernel means: it is the oracle for generated code, and the constant folder.
/// A failed Lookup throws Error; a load outside its tensor throws InternalError.
Tensor interpret(const Kernel& kernel, const std::vector<Tensor>& operands,
                 const SizeValues& sizes = {});

}  // namespace insitu
