#include "kernel/contraction.h"

#include <algorithm>

namespace insitu {

int64_t Dot::to_bits() const {
  return static_cast<int64_t>(first) | static_cast<int64_t>(second) << 8 |
         static_cast<int64_t>(sum) << 16 | int64_t{depth} << 24 | int64_t{rows} << 32;
}

Dot Dot::from_bits(int64_t bits) {
  auto byte = [&](int number) { return static_cast<uint8_t>(bits >> 8 * number); };
  return {DType{byte(0)}, DType{byte(1)}, DType{byte(2)}, byte(3), byte(4)};
}

Scalar with_encoding(const Scalar& sum, const Encoding& encoding) {
  ScalarNode changed = *sum;
  changed.encoding = std::make_shared<const Encoding>(encoding);
  return Scalar(std::move(changed));
}

std::vector<Scalar> contractions_in(const Scalar& body) {
  std::vector<Scalar> found;
  visit(body, [&](const Scalar& node) {
    if (node->encoding) found.push_back(node);
  });
  return found;
}

bool is_sum_of_products(const Scalar& node) {
  if (node->op != ScalarOp::Reduce || node->reducer != ScalarOp::Add) return false;
  const Scalar& term = node->args[0];
  return term->is_product() && term->args[0].get() != term->args[1].get();
}

bool sums_products(const Scalar& body) {
  bool found = false;
  visit(body, [&](const Scalar& node) { found = found || is_sum_of_products(node); });
  return found;
}

Scalar leading_load(const Scalar& factor) {
  if (factor->op == ScalarOp::Load) return factor;
  return factor->op >= ScalarOp::Cast ? leading_load(factor->args[0]) : Scalar();
}

const Scalar& shared_factor(const Scalar& sum) { return sum->args[0]->args[sum->encoding->shared]; }

const Scalar& data_factor(const Scalar& sum) {
  return sum->args[0]->args[1 - sum->encoding->shared];
}

std::vector<Scalar> shared_loads(const Scalar& sum) {
  const Scalar& factor = shared_factor(sum);
  if (const Scalar load = leading_load(factor)) return {load};
  const Scalar first = factor->op == ScalarOp::Select ? leading_load(factor->args[1]) : Scalar();
  std::vector<Scalar> loads;
  visit(factor, [&](const Scalar& node) {
    if (first && node->op == ScalarOp::Load && node->source == first->source) loads.push_back(node);
  });
  return loads;
}

bool uses_axis(const Scalar& body, const Index& axis) {
  auto uses = [&](const Scalar& node) {
    return std::ranges::any_of(node->indices, [&](const Index& index) { return index.uses(axis); });
  };
  if (body->args.empty()) return uses(body);
  bool found = false;
  visit(body, [&](const Scalar& node) { found = found || uses(node); });
  return found;
}

Indices rows_among(Indices axes, const Scalar& sum) {
  std::erase_if(axes, [&](const Index& axis) { return uses_axis(shared_factor(sum), axis); });
  return axes;
}

}  // namespace insitu
