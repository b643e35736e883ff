#include "partition/split_channels.h"

#include <algorithm>

#include "transform/expressions.h"

namespace insitu {
namespace {

/// Each half is whole panels of weights.
constexpr int64_t kChannelsInHalf = 64;

void list_operands(Node& node) {
  node.operands.clear();
  for (const Read& read : reads_in(node.kernel()->pieces[0].body)) {
    if (std::ranges::count(node.operands, value_read(read.load)) == 0)
      node.operands.push_back(value_read(read.load));
  }
}

}  // namespace

std::optional<std::vector<Node>> split_channels(Editor& editor, const Node& producer,
                                                const Node& reader) {
  const Piece* made = plain_piece(producer);
  const Piece* summed = plain_piece(reader);
  if (made == nullptr || summed == nullptr || made->axes.empty()) return std::nullopt;
  const ValueId value = producer.results[0];
  const std::vector<Scalar> sums = reductions_in(summed->body);
  const auto channels = made->axes.back().extent().as_constant();
  if (sums.size() != 1 || sums[0]->reducer != ScalarOp::Add || sums[0].dtype() != DType::F32 ||
      sums[0]->indices.size() != 1 || !channels || sums[0]->indices[0].extent() != *channels ||
      *channels % (2 * kChannelsInHalf) != 0) {
    return std::nullopt;
  }
  const Scalar& sum = sums[0];
  for (const Read& read : reads_in(summed->body)) {
    if (value_read(read.load) == value && (read.conditional || read.load->op != ScalarOp::Load ||
                                           read.load->indices.back() != sum->indices[0])) {
      return std::nullopt;
    }
  }

  std::vector<Node> nodes;
  auto add = [&](const Node& origin, const char* suffix, const Indices& axes, const Scalar& body) {
    const ValueId result = editor.add_value(editor.graph().values[origin.results[0]].name + suffix,
                                            {body.dtype(), extents_of(axes)});
    Node& node = nodes.emplace_back(origin);
    node.results = {result};
    node.requested_destination.reset();
    node.op = Kernel{.result = editor.type(result), .pieces = {{axes, axes, body}}};
    list_operands(node);
    return result;
  };
  auto sum_of_half = [&](int64_t first) {
    Indices shape = extents_of(made->axes);
    shape.back() = *channels / 2;
    const Indices axes = make_axes(shape);
    Indices at = axes;
    at.back() = at.back() + first;
    const ValueId half = add(producer, ".half", axes, substitute(made->body, made->axes, at));
    ScalarNode part = *sum;
    part.indices = {Index::axis(shape.back())};
    const Scalar term = substitute(sum->args[0], sum->indices, {part.indices[0] + first});
    part.args[0] = rewrite(term, [&](const Scalar& each) {
      if (!reads_operand(each) || value_read(each) != value) return each;
      Indices indices = each->indices;
      indices.back() = part.indices[0];
      return editor.at(half, indices);
    });
    return Scalar(std::move(part));
  };
  const Indices axes = make_axes(extents_of(summed->axes));
  const ValueId partial =
      add(reader, ".partial", axes, substitute(sum_of_half(0), summed->axes, axes));
  const Scalar total = editor.at(partial, summed->axes) + sum_of_half(*channels / 2);
  Node& last = nodes.emplace_back(reader);
  last.kernel()->pieces[0].body = replace_node(summed->body, sum, total);
  last.kernel()->scratch_budget.reset();
  list_operands(last);
  return nodes;
}

}  // namespace insitu
