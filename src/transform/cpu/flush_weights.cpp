#include <cstring>
#include <map>
#include <set>

#include "support/parallel.h"
#include "transform/expressions.h"
#include "transform/passes.h"

namespace insitu::passes {
namespace {

/// Counts the subnormal numbers among floats with this many bits of fraction, and zeroes them if
/// `clears`.
template <typename Word, int kFraction>
int64_t count_subnormals(const Tensor& tensor, bool clears) {
  constexpr Word kSign = Word{1} << (8 * sizeof(Word) - 1);
  constexpr Word kLargest = (Word{1} << kFraction) - 1;
  auto word_at = [data = tensor.data](int64_t i) {
    Word word = 0;
    std::memcpy(&word, data + i * sizeof word, sizeof word);
    return word;
  };
  auto is_subnormal = [](Word word) { return static_cast<Word>((word & ~kSign) - 1) < kLargest; };
  int64_t elements = tensor.element_count();
  int64_t count = 0;
  for (int64_t i = 0; i < elements; ++i) count += is_subnormal(word_at(i)) ? 1 : 0;
  for (int64_t i = 0; clears && i < elements; ++i) {
    Word zero = word_at(i) & kSign;
    if (is_subnormal(word_at(i))) std::memcpy(tensor.data + i * sizeof zero, &zero, sizeof zero);
  }
  return count;
}

/// A subnormal float16 is a normal number by the time that it is multiplied.
int64_t count_subnormals(const Tensor& tensor, bool clears) {
  if (tensor.dtype == DType::F32) return count_subnormals<uint32_t, 23>(tensor, clears);
  if (tensor.dtype == DType::F64) return count_subnormals<uint64_t, 52>(tensor, clears);
  return tensor.dtype == DType::BF16 ? count_subnormals<uint16_t, 7>(tensor, clears) : 0;
}

/// The loads of constants that are factors in the kernel's sums of products.
std::vector<Scalar> weights_of(const Editor& editor, const Kernel& kernel) {
  std::vector<Scalar> weights;
  for_each_body(kernel, [&](const Scalar& body) {
    visit(body, [&](const Scalar& sum) {
      if (sum->op != ScalarOp::Reduce || sum->reducer != ScalarOp::Add ||
          !sum->args[0]->is_product())
        return;
      for (const Scalar& factor : sum->args[0]->args) {
        const Scalar& load = factor->op == ScalarOp::Cast ? factor->args[0] : factor;
        if (load->op == ScalarOp::Load && reads_operand(load) &&
            editor.is_constant(value_read(load)))
          weights.push_back(load);
      }
    });
  });
  return weights;
}

}  // namespace

void flush_weights(Graph& graph, const OptimizeOptions& /*options*/) {
  Editor editor(graph);
  std::set<ValueId> found;
  for_each_node(graph.body, [&](const Node& node) {
    if (node.kernel() == nullptr) return;
    for (const Scalar& load : weights_of(editor, *node.kernel())) found.insert(value_read(load));
  });
  ValueIds weights(found.begin(), found.end());
  std::vector<int64_t> counts(weights.size());
  constexpr size_t kWeightsForThread = 8;
  in_parallel(weights.size(), kWeightsForThread, [&](size_t i) {
    counts[i] = count_subnormals(*graph.values[weights[i]].constant, false);
  });
  // Other readers, such as a lookup in a tied table, keep the numbers as they are.
  std::map<ValueId, ValueId> flushed;
  for (size_t i = 0; i < weights.size(); ++i) {
    if (counts[i] == 0) continue;
    Value old = graph.values[weights[i]];
    Tensor copy = old.constant->clone();
    count_subnormals(copy, true);
    flushed[weights[i]] = editor.add_value(old.name + ".flushed", old.type, copy);
  }
  for_each_node(graph.body, [&](Node& node) {
    if (node.kernel() == nullptr || flushed.empty()) return;
    std::set<const ScalarNode*> loads;
    for (const Scalar& load : weights_of(editor, *node.kernel())) {
      if (flushed.contains(value_read(load))) loads.insert(load.get());
    }
    rewrite_bodies(*node.kernel(), [&](const Scalar& each) {
      return loads.contains(each.get()) ? editor.at(flushed[value_read(each)], each->indices)
                                        : each;
    });
    editor.update_operands(node);
  });
  editor.finish();
}

}  // namespace insitu::passes
