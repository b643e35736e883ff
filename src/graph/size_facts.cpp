#include "graph/size_facts.h"

#include <algorithm>

namespace insitu {
namespace {

constexpr size_t kMostRequirementsPerTerm = 8;

Index sizes_in(const Term& term) { return {0, {Term{1, term.atoms}}}; }

int64_t coefficient_of(const Index& sum, const Index& sizes) {
  for (const Term& term : sum.terms()) {
    if (sizes_in(term) == sizes) return term.coefficient;
  }
  return 0;
}

}  // namespace

SizeFacts::SizeFacts(const Graph& graph) {
  for (const Symbol& symbol : graph.symbols) {
    if (symbol.origin != Symbol::Origin::Input) late_bounds_[symbol.size.name()] = symbol.bound;
  }
  auto assume = [&](const Index& nonnegative) {
    for (const Term& term : nonnegative.terms()) {
      Indices& known = requirements_[sizes_in(term)];
      if (std::find(known.begin(), known.end(), nonnegative) == known.end()) {
        known.push_back(nonnegative);
      }
    }
  };
  for (const Node& node : graph.body.nodes) {
    const auto* require = std::get_if<Require>(&node.op);
    if (require == nullptr || depends_on_data(require->left) || depends_on_data(require->right)) {
      continue;
    }
    assume(require->right - require->left);
    if (require->relation == Require::Relation::Equal) assume(require->left - require->right);
  }
  for (auto& [sizes, known] : requirements_) {
    // Sorted first, so that what is kept does not depend on the order of the nodes.
    std::sort(known.begin(), known.end());
    known.resize(std::min(known.size(), kMostRequirementsPerTerm));
  }
}

bool SizeFacts::at_most(const Index& a, const Index& b) const {
  if (a.is_constant() && b.is_constant()) return a.constant_term() <= b.constant_term();
  Index slack = b - a;
  if (slack.is_constant()) return slack.constant_term() >= 0;
  if (provably_nonnegative(slack) || follows_from_requirement(slack)) return true;
  if (!depends_on_data(slack)) return false;
  auto excess = largest(-slack);
  return excess && at_most(*excess, 0);
}

bool SizeFacts::follows_from_requirement(const Index& nonnegative) const {
  for (const Term& term : nonnegative.terms()) {
    auto found = requirements_.find(sizes_in(term));
    if (found == requirements_.end()) continue;
    for (const Index& known : found->second) {
      int64_t multiple = term.coefficient / coefficient_of(known, found->first);
      try {
        if (multiple > 0 && provably_nonnegative(nonnegative - known * multiple)) return true;
      } catch (const Error&) {  // An overflow proves nothing.
        continue;
      }
    }
  }
  return false;
}

bool SizeFacts::depends_on_data(const Index& size) const {
  if (late_bounds_.empty() || size.is_constant()) return false;
  Indices sizes;
  collect_sizes(size, sizes);
  return std::any_of(sizes.begin(), sizes.end(),
                     [&](const Index& one) { return late_bounds_.contains(one.name()); });
}

std::optional<Index> SizeFacts::largest(const Index& size) const {
  if (!depends_on_data(size)) return size;
  Index sum = size.constant_term();
  try {
    for (const Term& term : size.terms()) {
      if (!depends_on_data(sizes_in(term))) {
        sum = sum + sizes_in(term) * term.coefficient;
        continue;
      }
      Index bound = std::max<int64_t>(term.coefficient, 0);
      for (const Atom& atom : term.atoms) {
        if (!provably_nonnegative(Index(atom))) return std::nullopt;
        if (bound == 0) continue;
        auto factor = largest_atom(atom);
        if (!factor) return std::nullopt;
        bound = bound * *factor;
      }
      sum = sum + bound;
    }
  } catch (const Error&) {  // A bound that overflows is as good as none.
    return std::nullopt;
  }
  return sum;
}

std::optional<Index> SizeFacts::largest_atom(const Atom& atom) const {
  if (!depends_on_data(Index(atom))) return Index(atom);
  if (atom->kind == AtomKind::Size) {
    if (const auto& bound = late_bounds_.at(atom->name)) return largest(*bound);
    return atom->at_most ? std::optional<Index>(*atom->at_most) : std::nullopt;
  }
  auto left = largest(atom->left);
  auto right = largest(atom->right);
  switch (atom->kind) {
    case AtomKind::FloorDiv:
      if (!left || depends_on_data(atom->right)) return std::nullopt;
      return floor_div(*left, atom->right);
    case AtomKind::Mod:
      return atom->right.is_constant() ? right : std::nullopt;
    case AtomKind::Min:
      if (left && right) return min(*left, *right);
      return left ? left : right;
    default:
      return left && right ? std::optional(max(*left, *right)) : std::nullopt;
  }
}

Indices dense_strides(DType dtype, const Indices& shape) {
  Indices strides = row_major_strides(shape);
  for (Index& stride : strides) stride = stride * size_of(dtype);
  return strides;
}

}  // namespace insitu
