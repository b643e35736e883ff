#include "transform/fold.h"

#include <algorithm>

#include "kernel/interpreter.h"
#include "runtime/constant_pool.h"
#include "support/residency.h"

namespace insitu {
namespace {

constexpr int64_t kMostGrowth = 8;
/// The steps that are allowed, beyond a few for each byte of the operands.
constexpr double kFreeSteps = 1 << 24;
constexpr double kStepsOfMatrixProduct = 1.0 / 32;

double count_steps(const Kernel& kernel) {
  double steps = 0;
  for (const Piece& piece : kernel.pieces) {
    double each = is_matrix_product(piece) ? kStepsOfMatrixProduct : 1;
    visit(piece.body, [&](const Scalar& node) {
      if (node->op == ScalarOp::Reduce)
        each *= static_cast<double>(product(extents_of(node->indices)).constant_term());
    });
    steps += each * static_cast<double>(product(extents_of(piece.axes)).constant_term());
  }
  return steps;
}

/// A variant packs its weights as an earlier one did, and need not hold them a second time.
Tensor pooled_if_known(Tensor tensor) {
  const std::optional<Bytes> pooled = find_pooled(
      {reinterpret_cast<const char*>(tensor.data), static_cast<size_t>(tensor.byte_count())});
  if (!pooled) return tensor;
  return Tensor::over(tensor.dtype, tensor.shape, const_cast<char*>(pooled->view.data()),
                      pooled->owner);
}

}  // namespace

bool widens_weights(Editor& editor, const Node& node) {
  const Piece* piece = plain_piece(node);
  const TensorType& result = editor.type(node.results[0]);
  if (piece == nullptr || !result.byte_count().is_constant() ||
      std::ranges::count_if(result.shape, [](const Index& n) { return n != 1; }) < 2)
    return false;
  int64_t bytes = 0;
  bool has_narrow = false;
  for (ValueId operand : node.operands) {
    if (!editor.is_constant(operand)) return false;
    const Tensor& tensor = *editor.graph().values[operand].constant;
    bytes += tensor.byte_count();
    has_narrow = has_narrow ||
                 (size_of(tensor.dtype) <= 2 && tensor.dtype != DType::Bool &&
                  kMostGrowth * tensor.element_count() >= result.element_count().constant_term());
  }
  return has_narrow && 2 * result.byte_count().constant_term() > 3 * bytes;
}

bool fold_node(Editor& editor, Node& node, int64_t free_bytes) {
  std::vector<Tensor> operands;
  int64_t operand_bytes = 0;
  for (ValueId operand : node.operands) {
    if (!editor.is_constant(operand)) return false;
    operands.push_back(*editor.graph().values[operand].constant);
    operand_bytes += operands.back().byte_count();
  }
  Kernel kernel = editor.closed(node);
  if (!sizes_of(kernel).empty() ||
      kernel.result.byte_count().constant_term() > free_bytes + kMostGrowth * operand_bytes ||
      count_steps(kernel) > kFreeSteps + static_cast<double>(kMostGrowth * operand_bytes)) {
    return false;
  }
  try {
    editor.graph().values[node.results[0]].constant = pooled_if_known(interpret(kernel, operands));
  } catch (const Error&) {  // A bad index is a fault of the call that reaches it, if any does.
    return false;
  }
  for (const Tensor& operand : operands) evict_file_pages(operand.owner);
  ValueIds sources = node.operands;
  editor.retire(node);
  for (ValueId source : sources) {
    // Weights go as soon as they are replaced, so that two copies of all of them never coexist.
    if (editor.users(source) == 0 &&
        editor.graph().values[source].constant->byte_count() > kFreeConstantBytes) {
      editor.graph().values[source].constant.reset();
    }
  }
  return true;
}

}  // namespace insitu
