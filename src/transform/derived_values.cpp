#include "transform/derived_values.h"

#include <algorithm>

#include "transform/expressions.h"
#include "transform/fold.h"

namespace insitu {

void DerivedValues::start(const Node& reader, std::vector<Node>& before) {
  reader_ = &reader;
  before_ = &before;
}

Scalar DerivedValues::load(const Indices& axes, const Scalar& body, const char* suffix,
                           Node::Purpose purpose) {
  return body->op == ScalarOp::Load ? body : copy(axes, body, suffix, purpose);
}

Scalar DerivedValues::copy(const Indices& axes, const Scalar& body, const char* suffix,
                           Node::Purpose purpose) {
  Indices fresh = make_axes(extents_of(axes));
  Indices indices = fresh;
  for (Index& index : indices) {
    if (index.extent() == 1) index = 0;
  }
  Node node = editor_.make_node(*reader_, suffix, fresh,
                                rewrite(substitute(body, axes, indices), simplify_node));
  ValueId& made = made_[identity_of(*node.kernel())];
  // What another block has made cannot be seen from here.
  auto defines = [&](const Node& other) { return std::ranges::count(other.results, made) > 0; };
  bool is_for_reader = purpose == Node::Purpose::Stage || body->op == ScalarOp::Guard;
  if (made.valid() &&
      (editor_.is_constant(made) ||
       (!is_for_reader && std::any_of(before_->rbegin(), before_->rend(), defines)))) {
    editor_.retire(node);
    return editor_.at(made, axes);
  }
  made = node.results[0];
  // The pass may still read the operands, which folding would drop once it has no other use for
  // them.
  std::vector<std::pair<ValueId, Tensor>> operands;
  for (ValueId operand : node.operands) {
    if (editor_.is_constant(operand))
      operands.emplace_back(operand, *editor_.graph().values[operand].constant);
  }
  if (!fold_node(editor_, node)) {
    node.purpose = purpose;
    before_->push_back(std::move(node));
  }
  for (auto& [operand, tensor] : operands) editor_.graph().values[operand].constant = tensor;
  return editor_.at(made, axes);
}

}  // namespace insitu
