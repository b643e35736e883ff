#include <algorithm>
#include <bit>
#include <map>

#include "transform/expressions.h"
#include "transform/passes.h"

namespace insitu::passes {
namespace {

bool uses_any(const Scalar& body, const Indices& axes) {
  Indices used;
  visit(body, [&](const Scalar& node) {
    for (const Index& index : node->indices) collect_axes(index, used);
  });
  return std::ranges::find_first_of(used, axes) != used.end();
}

/// The body's only reduction, if it always runs and adds up a fixed count of one value's elements.
Scalar find_pool(const Scalar& body) {
  std::vector<Scalar> sums = reductions_in(body);
  bool is_pool = sums.size() == 1 && sums[0]->reducer == ScalarOp::Add &&
                 sums[0].dtype() == DType::F32 && sums[0]->args[0]->op == ScalarOp::Load &&
                 reads_operand(sums[0]->args[0]) &&
                 product(extents_of(sums[0]->indices)).constant_term() > 1 &&
                 product(extents_of(sums[0]->indices)).is_constant() &&
                 !contains(body, ScalarOp::Guard) && !contains(body, ScalarOp::Lookup);
  return is_pool ? sums[0] : Scalar();
}

/// `element` is a term of `pool`, written out: a sum of products, perhaps with a bias.
Scalar pool_the_data(Editor& editor, const Node& node, const Scalar& pool, const Scalar& element,
                     std::vector<Node>& before) {
  Scalar sum = element;
  Scalar bias;
  if (element->op == ScalarOp::Add) {
    size_t side = element->args[0]->op == ScalarOp::Reduce ? 0 : 1;
    sum = element->args[side];
    bias = element->args[1 - side];
  }
  const Indices& window = pool->indices;
  if (sum->op != ScalarOp::Reduce || sum->reducer != ScalarOp::Add ||
      sum->args[0]->op != ScalarOp::Mul || (bias && uses_any(bias, window)))
    return {};
  size_t side = uses_any(sum->args[0]->args[0], window) ? 0 : 1;
  const Scalar& data = sum->args[0]->args[side];
  if (data->op != ScalarOp::Load || uses_any(sum->args[0]->args[1 - side], window)) return {};
  Indices kept;
  for (const Index& index : data->indices) collect_axes(index, kept);
  std::erase_if(kept, [&](const Index& axis) { return std::ranges::count(window, axis) > 0; });
  if (2 * editor.typical(product(extents_of(kept))) >
      editor.typical(editor.type(value_read(data)).element_count()))
    return {};

  // The data is scaled down, exactly, so that its sum cannot overflow where the products' did not.
  int64_t count = product(extents_of(window)).constant_term();
  auto scale = static_cast<double>(std::bit_ceil(static_cast<uint64_t>(count)));
  Indices axes = make_axes(extents_of(kept));
  Scalar pooled = reduce(ScalarOp::Add, extents_of(window), [&](const Indices& k) {
    return substitute(substitute(data, window, k), kept, axes) * number(DType::F32, 1 / scale);
  });
  before.push_back(editor.make_node(node, "pooled", axes, pooled));
  Scalar total = replace_node(sum, data, editor.at(before.back().results[0], kept)) *
                 number(DType::F32, scale);
  return bias ? total + bias * integer(DType::F32, count) : total;
}

}  // namespace

void pool_first(Graph& graph, const OptimizeOptions& /*options*/) {
  Editor editor(graph);
  // Only what the same block defines, so that no product moves into a loop.
  std::map<ValueId, std::pair<Piece, const std::vector<Node>*>> products;
  editor.expand_kernels([&](Node& node, std::vector<Node>& before) {
    const Piece* piece = plain_piece(node);
    if (piece == nullptr) return;
    if (sums_products(piece->body)) products[node.results[0]] = {*piece, &before};
    Scalar pool = find_pool(piece->body);
    auto found = pool ? products.find(value_read(pool->args[0])) : products.end();
    if (found == products.end() || found->second.second != &before ||
        editor.users(found->first) != 1 ||
        std::ranges::count_if(reads_in(piece->body), [&](const Read& read) {
          return value_read(read.load) == found->first;
        }) != 1)
      return;
    const Piece& product = found->second.first;
    Scalar element = substitute(product.body, product.axes, pool->args[0]->indices);
    if (Scalar total = pool_the_data(editor, node, pool, element, before)) {
      node.kernel()->pieces[0].body = replace_node(piece->body, pool, total);
      editor.update_operands(node);
    }
  });
  editor.finish();
}

}  // namespace insitu::passes
