#include <algorithm>
#include <cmath>
#include <cstring>
#include <map>
#include <set>

#include "support/parallel.h"
#include "transform/expressions.h"
#include "transform/passes.h"

namespace insitu::passes {
namespace {

/// The least float64 times this is a normal number, and so are its products with ordinary data.
constexpr int kFloat64Exponent = 70;
/// The same for float32 and bfloat16.
constexpr int kFloat32Exponent = 40;

double scale_for(DType dtype) {
  return std::ldexp(1.0, dtype == DType::F64 ? kFloat64Exponent : kFloat32Exponent);
}

template <typename Word>
Word word_at(const Tensor& tensor, int64_t i) {
  Word word = 0;
  std::memcpy(&word, tensor.data + i * sizeof word, sizeof word);
  return word;
}

/// Whether floats with this many bits of fraction hold a subnormal number. It reads every weight of
/// a model, so it works on their bits, which makes it a loop of vectors.
template <typename Word, int kFraction>
bool has_subnormal(const Tensor& tensor) {
  constexpr Word kSign = Word{1} << (8 * sizeof(Word) - 1);
  constexpr Word kLargest = (Word{1} << kFraction) - 1;
  int64_t count = 0;
  for (int64_t i = 0, end = tensor.element_count(); i < end; ++i)
    count += static_cast<Word>((word_at<Word>(tensor, i) & ~kSign) - 1) < kLargest ? 1 : 0;
  return count > 0;
}

/// Nothing unless it holds a subnormal number, and all of its others can be scaled.
template <typename Word, int kFraction>
std::optional<Tensor> scaled(const Tensor& weights) {
  if (!has_subnormal<Word, kFraction>(weights)) return std::nullopt;
  Tensor copy = Tensor::allocate(weights.dtype, weights.shape);
  const double scale = scale_for(weights.dtype);
  for (int64_t i = 0, end = weights.element_count(); i < end; ++i) {
    const double weight = decode_float(word_at<Word>(weights, i), weights.dtype);
    const auto word = static_cast<Word>(encode_float(weight * scale, weights.dtype));
    if (std::isfinite(weight) && !std::isfinite(decode_float(word, weights.dtype)))
      return std::nullopt;
    std::memcpy(copy.data + i * sizeof word, &word, sizeof word);
  }
  return copy;
}

/// A subnormal float16 is a normal number by the time that it is multiplied. A product of bfloat16
/// takes a subnormal one for zero, however fast the CPU is.
std::optional<Tensor> scaled(const Tensor& weights, const Target& target) {
  if (weights.dtype == DType::BF16) return scaled<uint16_t, 7>(weights);
  if (!target.is_slow_on_subnormals) return std::nullopt;
  if (weights.dtype == DType::F32) return scaled<uint32_t, 23>(weights);
  return weights.dtype == DType::F64 ? scaled<uint64_t, 52>(weights) : std::nullopt;
}

/// The factors of a sum of products, without their conversions. Nothing for any other node.
std::vector<Scalar> factors_of(const Scalar& sum) {
  if (!is_sum_of_products(sum)) return {};
  std::vector<Scalar> factors = sum->args[0]->args;
  for (Scalar& factor : factors) {
    if (factor->op == ScalarOp::Cast) factor = Scalar(factor->args[0]);
  }
  return factors;
}

ValueIds weights_of_products(Editor& editor) {
  std::set<ValueId> found;
  for_each_node(editor.graph().body, [&](const Node& node) {
    if (node.kernel() == nullptr) return;
    for_each_body(*node.kernel(), [&](const Scalar& body) {
      visit(body, [&](const Scalar& sum) {
        for (const Scalar& load : factors_of(sum)) {
          if (load->op == ScalarOp::Load && reads_operand(load) &&
              editor.is_constant(value_read(load)))
            found.insert(value_read(load));
        }
      });
    });
  });
  return {found.begin(), found.end()};
}

/// Lets a kernel read the scaled weights in place of those that they were made from.
void read_scaled(Editor& editor, Kernel& kernel, const std::map<ValueId, ValueId>& replacements) {
  std::set<const ScalarNode*> unscaled;
  rewrite_bodies(kernel, [&](const Scalar& node) {
    if (node->op == ScalarOp::Load && reads_operand(node) &&
        replacements.contains(value_read(node))) {
      Scalar weight = editor.at(replacements.at(value_read(node)), node->indices) *
                      number(node.dtype(), 1 / scale_for(node.dtype()));
      unscaled.insert(weight.get());
      return weight;
    }
    for (const Scalar& weight : factors_of(node)) {
      if (!unscaled.contains(weight.get())) continue;
      const Scalar sum = replace_node(node, weight, weight->args[0]);
      const Scalar is_finite =
          less(unary(ScalarOp::Abs, sum), identity(ScalarOp::Min, sum.dtype()));
      // The slow sum works out each weight, so it takes no dot product.
      ScalarNode slow = *substitute(node, {}, {});
      slow.encoding.reset();
      return with_fallback(is_finite, sum * number(sum.dtype(), 1 / scale_for(weight.dtype())),
                           Scalar(std::move(slow)));
    }
    return node;
  });
}

}  // namespace

void scale_weights(Graph& graph, const OptimizeOptions& options) {
  Editor editor(graph);
  const ValueIds weights = weights_of_products(editor);
  std::vector<std::optional<Tensor>> copies(weights.size());
  constexpr size_t kWeightsForThread = 8;
  in_parallel(weights.size(), kWeightsForThread, [&](size_t i) {
    copies[i] = scaled(*graph.values[weights[i]].constant, options.target);
  });
  std::map<ValueId, ValueId> replacements;
  for (size_t i = 0; i < weights.size(); ++i) {
    if (!copies[i]) continue;
    const Value old = graph.values[weights[i]];
    replacements[weights[i]] = editor.add_value(old.name + ".scaled", old.type, copies[i]);
  }
  for_each_node(graph.body, [&](Node& node) {
    const auto is_replaced = [&](ValueId operand) { return replacements.contains(operand); };
    if (node.kernel() == nullptr || std::ranges::none_of(node.operands, is_replaced)) return;
    read_scaled(editor, *node.kernel(), replacements);
    editor.update_operands(node);
  });
  editor.finish();
}

}  // namespace insitu::passes
