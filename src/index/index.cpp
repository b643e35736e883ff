#include "index/index.h"

#include <algorithm>
#include <atomic>

#include "index/polynomial.h"
#include "support/arithmetic.h"
#include "support/interruption.h"

namespace insitu {
namespace {

template <typename T>
int three_way(const T& a, const T& b) {
  return static_cast<int>(b < a) - static_cast<int>(a < b);
}

/// By degree and then by atoms, which makes it a monomial order, as `exact_div` needs.
int compare_products(const std::vector<Atom>& a, const std::vector<Atom>& b) {
  if (a.size() != b.size()) return three_way(a.size(), b.size());
  for (size_t i = 0; i < a.size(); ++i) {
    if (int order = polynomial::compare(a[i], b[i])) return order;
  }
  return 0;
}

bool atom_before(const Atom& a, const Atom& b) { return polynomial::compare(a, b) < 0; }

bool is_variable(const AtomNode& atom) {
  return atom.kind == AtomKind::Size || atom.kind == AtomKind::Axis;
}

void collect(const Index& a, AtomKind kind, Indices& found) {
  for (const Term& term : a.terms()) {
    for (const Atom& atom : term.atoms) {
      if (!is_variable(*atom)) {
        collect(atom->left, kind, found);
        collect(atom->right, kind, found);
      } else if (atom->kind == kind) {
        Index variable(atom);
        if (std::find(found.begin(), found.end(), variable) == found.end()) {
          found.push_back(variable);
        }
      }
    }
  }
}

std::optional<Index> substitute_changed(const Index& a, const Replacer& replacer);

std::optional<Index> substitute_atom(const Atom& atom, const Replacer& replacer) {
  if (is_variable(*atom)) return replacer(Index(atom));
  auto new_left = substitute_changed(atom->left, replacer);
  auto new_right = substitute_changed(atom->right, replacer);
  if (!new_left && !new_right) return std::nullopt;
  Index left = new_left.value_or(atom->left);
  Index right = new_right.value_or(atom->right);
  switch (atom->kind) {
    case AtomKind::FloorDiv:
      return floor_div(left, right);
    case AtomKind::Mod:
      return mod(left, right);
    case AtomKind::Min:
      return min(left, right);
    default:
      return max(left, right);
  }
}

std::optional<Index> substitute_changed(const Index& a, const Replacer& replacer) {
  std::vector<Term> terms;
  int64_t constant = a.constant_term();
  bool changed = false;
  for (const Term& term : a.terms()) {
    Term kept{term.coefficient, {}};
    std::optional<Index> replaced;
    for (const Atom& atom : term.atoms) {
      if (auto value = substitute_atom(atom, replacer)) {
        replaced = replaced ? *replaced * *value : *value;
      } else {
        kept.atoms.push_back(atom);
      }
    }
    if (!replaced) {
      terms.push_back(std::move(kept));
      continue;
    }
    changed = true;
    Index value = *replaced * polynomial::from_term(kept);
    constant = checked_add(constant, value.constant_term());
    terms.insert(terms.end(), value.terms().begin(), value.terms().end());
  }
  if (!changed) return std::nullopt;
  return polynomial::join_remainders(Index(constant, std::move(terms)));
}

/// a + b * factor, by merging their sorted terms.
Index add_multiple(const Index& a, const Index& b, int64_t factor) {
  std::span<const Term> left = a.terms();
  std::span<const Term> right = b.terms();
  std::vector<Term> terms;
  while (!left.empty() || !right.empty()) {
    int order = left.empty()    ? 1
                : right.empty() ? -1
                                : compare_products(left[0].atoms, right[0].atoms);
    int64_t coefficient =
        checked_add(order <= 0 ? left[0].coefficient : 0,
                    order >= 0 ? checked_multiply(right[0].coefficient, factor) : 0);
    if (coefficient != 0) {
      terms.reserve(terms.empty() ? left.size() + right.size() : 0);
      terms.push_back({coefficient, (order <= 0 ? left : right)[0].atoms});
    }
    if (order <= 0) left = left.subspan(1);
    if (order >= 0) right = right.subspan(1);
  }
  return {checked_add(a.constant_term(), checked_multiply(b.constant_term(), factor)),
          std::move(terms)};
}

int64_t evaluate_atom(const AtomNode& atom,
                      const std::function<int64_t(const AtomNode&)>& value_of) {
  if (is_variable(atom)) return value_of(atom);
  int64_t left = evaluate(atom.left, value_of);
  int64_t right = evaluate(atom.right, value_of);
  switch (atom.kind) {
    case AtomKind::FloorDiv:
      return floor_divide(left, right);
    case AtomKind::Mod:
      return left - right * floor_divide(left, right);
    case AtomKind::Min:
      return std::min(left, right);
    default:
      return std::max(left, right);
  }
}

}  // namespace

namespace polynomial {

int compare(const Atom& a, const Atom& b) {
  if (a == b) return 0;
  if (a->kind != b->kind) return three_way(a->kind, b->kind);
  if (a->kind == AtomKind::Size)
    return a->is_own != b->is_own ? three_way(b->is_own, a->is_own) : a->name.compare(b->name);
  if (a->kind == AtomKind::Axis) return three_way(a->id, b->id);
  if (int order = compare(a->left, b->left)) return order;
  return compare(a->right, b->right);
}

int compare(const Index& a, const Index& b) {
  auto left = a.terms();
  auto right = b.terms();
  if (left.size() != right.size()) return three_way(left.size(), right.size());
  for (size_t i = 0; i < left.size() && left.data() != right.data(); ++i) {
    if (int order = compare_products(left[i].atoms, right[i].atoms)) return order;
    if (int order = three_way(left[i].coefficient, right[i].coefficient)) return order;
  }
  return three_way(a.constant_term(), b.constant_term());
}

Index make_atom(AtomKind kind, const Index& left, const Index& right) {
  return Index(std::make_shared<const AtomNode>(AtomNode{
      .kind = kind,
      .left = left,
      .right = right,
      .uses_axes = left.uses_axes() || right.uses_axes(),
  }));
}

Index from_term(const Term& term) { return {0, {term}}; }

Linear factor_out(const Index& a, const Atom& atom) {
  std::vector<Term> with;
  std::vector<Term> without;
  for (Term term : a.terms()) {
    auto found = std::find_if(term.atoms.begin(), term.atoms.end(),
                              [&](const Atom& other) { return compare(other, atom) == 0; });
    if (found == term.atoms.end()) {
      without.push_back(std::move(term));
    } else {
      term.atoms.erase(found);
      with.push_back(std::move(term));
    }
  }
  return {Index(0, std::move(with)), Index(a.constant_term(), std::move(without))};
}

}  // namespace polynomial

Index::Index(int64_t constant, std::vector<Term> terms) : constant_(constant) {
  // Every stage of a compile does arithmetic on indices throughout.
  allow_interruption_rarely();
  for (Term& term : terms) {
    if (term.atoms.size() > 1) std::sort(term.atoms.begin(), term.atoms.end(), atom_before);
  }
  auto is_before = [](const Term& a, const Term& b) {
    return compare_products(a.atoms, b.atoms) < 0;
  };
  auto is_out_of_place = [&](const Term& a, const Term& b) { return !is_before(a, b); };
  auto is_trivial = [](const Term& term) { return term.atoms.empty() || term.coefficient == 0; };
  // Most arithmetic leaves the terms as they should be.
  if (std::ranges::none_of(terms, is_trivial) &&
      std::ranges::adjacent_find(terms, is_out_of_place) == terms.end()) {
    if (!terms.empty()) terms_ = std::make_shared<const std::vector<Term>>(std::move(terms));
    return;
  }
  std::sort(terms.begin(), terms.end(), is_before);
  std::vector<Term> merged;
  merged.reserve(terms.size());
  for (Term& term : terms) {
    if (term.atoms.empty()) {
      constant_ = checked_add(constant_, term.coefficient);
    } else if (!merged.empty() && compare_products(merged.back().atoms, term.atoms) == 0) {
      merged.back().coefficient = checked_add(merged.back().coefficient, term.coefficient);
    } else {
      merged.push_back(std::move(term));
    }
  }
  std::erase_if(merged, [](const Term& term) { return term.coefficient == 0; });
  if (!merged.empty()) terms_ = std::make_shared<const std::vector<Term>>(std::move(merged));
}

Index::Index(const Atom& atom)
    : terms_(std::make_shared<const std::vector<Term>>(1, Term{1, {atom}})) {}

Index Index::size(std::string name, std::optional<int64_t> at_most) {
  return Index(std::make_shared<const AtomNode>(
      AtomNode{.kind = AtomKind::Size, .name = std::move(name), .at_most = at_most}));
}

Index Index::own_size(std::string name, std::optional<int64_t> at_most) {
  return Index(std::make_shared<const AtomNode>(AtomNode{
      .kind = AtomKind::Size, .name = std::move(name), .at_most = at_most, .is_own = true}));
}

Index Index::axis(const Index& extent) {
  static std::atomic<int64_t> next_id = 0;
  ensure(!extent.uses_axes(), "an axis's extent holds no axis");
  return Index(std::make_shared<const AtomNode>(
      AtomNode{.kind = AtomKind::Axis, .id = next_id++, .left = extent, .uses_axes = true}));
}

std::span<const Term> Index::terms() const {
  return terms_ ? std::span<const Term>(*terms_) : std::span<const Term>();
}

std::optional<int64_t> Index::as_constant() const {
  return is_constant() ? std::optional(constant_) : std::nullopt;
}

const AtomNode* Index::as_atom() const {
  if (constant_ != 0 || terms().size() != 1) return nullptr;
  const Term& term = terms_->front();
  return term.coefficient == 1 && term.atoms.size() == 1 ? term.atoms.front().get() : nullptr;
}

bool Index::is_axis() const { return as_atom() != nullptr && as_atom()->kind == AtomKind::Axis; }
bool Index::is_size() const { return as_atom() != nullptr && as_atom()->kind == AtomKind::Size; }

const Index& Index::extent() const {
  ensure(is_axis(), "only an axis has an extent");
  return as_atom()->left;
}

const std::string& Index::name() const {
  ensure(is_size(), "only a size has a name");
  return as_atom()->name;
}

bool Index::uses(const Index& variable) const {
  ensure(variable.as_atom() != nullptr, "a variable is an axis or a size");
  const Atom& wanted = variable.terms().front().atoms.front();
  for (const Term& term : terms()) {
    for (const Atom& atom : term.atoms) {
      if (is_variable(*atom) ? polynomial::compare(atom, wanted) == 0
                             : atom->left.uses(variable) || atom->right.uses(variable)) {
        return true;
      }
    }
  }
  return false;
}

bool Index::uses_axes() const {
  for (const Term& term : terms()) {
    for (const Atom& atom : term.atoms) {
      if (atom->uses_axes) return true;
    }
  }
  return false;
}

bool operator==(const Index& a, const Index& b) {
  return a.constant_ == b.constant_ && polynomial::compare(a, b) == 0;
}

bool operator<(const Index& a, const Index& b) { return polynomial::compare(a, b) < 0; }

Index operator+(const Index& a, const Index& b) {
  if (a == 0) return b;
  if (b == 0) return a;
  int64_t constant = checked_add(a.constant_term(), b.constant_term());
  if (a.is_constant() && b.is_constant()) return constant;
  return add_multiple(a, b, 1);
}

Index operator-(const Index& a) { return a * -1; }

Index operator-(const Index& a, const Index& b) {
  if (b.is_constant()) return a + checked_multiply(b.constant_term(), -1);
  return add_multiple(a, b, -1);
}

Index operator*(const Index& a, const Index& b) {
  if (a == 1) return b;
  if (b == 1) return a;
  int64_t constant = checked_multiply(a.constant_term(), b.constant_term());
  if (a.is_constant() && b.is_constant()) return constant;
  std::vector<Term> terms;
  auto add_scaled = [&](const Index& index, int64_t factor) {
    if (factor == 0) return;
    for (const Term& term : index.terms()) {
      terms.push_back({checked_multiply(term.coefficient, factor), term.atoms});
    }
  };
  add_scaled(a, b.constant_term());
  add_scaled(b, a.constant_term());
  for (const Term& left : a.terms()) {
    for (const Term& right : b.terms()) {
      Term& term = terms.emplace_back(
          Term{checked_multiply(left.coefficient, right.coefficient), left.atoms});
      term.atoms.insert(term.atoms.end(), right.atoms.begin(), right.atoms.end());
    }
  }
  return {constant, std::move(terms)};
}

Index substitute(const Index& a, const Replacer& replacer) {
  if (a.is_constant()) return a;
  if (a.is_axis() || a.is_size()) return replacer(a).value_or(a);
  return substitute_changed(a, replacer).value_or(a);
}

Index substitute(const Index& a, const Indices& variables, const Indices& replacements) {
  ensure(variables.size() == replacements.size(), "each variable has one replacement");
  return substitute(a, [&](const Index& variable) -> std::optional<Index> {
    auto found = std::find(variables.begin(), variables.end(), variable);
    if (found == variables.end()) return std::nullopt;
    return replacements[found - variables.begin()];
  });
}

int64_t evaluate(const Index& a, const std::function<int64_t(const AtomNode&)>& value_of) {
  int64_t sum = a.constant_term();
  for (const Term& term : a.terms()) {
    int64_t value = term.coefficient;
    for (const Atom& atom : term.atoms) {
      value = checked_multiply(value, evaluate_atom(*atom, value_of));
    }
    sum = checked_add(sum, value);
  }
  return sum;
}

void collect_axes(const Index& a, Indices& found) { collect(a, AtomKind::Axis, found); }
void collect_sizes(const Index& a, Indices& found) { collect(a, AtomKind::Size, found); }

}  // namespace insitu
