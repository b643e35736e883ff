// The rules for quotients and remainders.

#include <algorithm>
#include <map>
#include <numeric>

#include "index/index.h"
#include "index/polynomial.h"
#include "support/arithmetic.h"

namespace insitu {
namespace {

using polynomial::from_term;
using polynomial::make_atom;

Term leading_term(const Index& a) {
  return a.is_constant() ? Term{a.constant_term(), {}} : a.terms().back();
}

std::optional<Term> divide_term(Term a, const Term& b) {
  if (b.coefficient == 0 || (b.coefficient != -1 && a.coefficient % b.coefficient != 0)) {
    return std::nullopt;
  }
  a.coefficient = floor_divide(a.coefficient, b.coefficient);
  for (const Atom& atom : b.atoms) {
    auto found = std::find_if(a.atoms.begin(), a.atoms.end(), [&](const Atom& other) {
      return polynomial::compare(atom, other) == 0;
    });
    if (found == a.atoms.end()) return std::nullopt;
    a.atoms.erase(found);
  }
  return a;
}

/// For each product of axes in `a`, the size that multiplies it.
std::map<Index, Index> group_by_axes(const Index& a) {
  std::map<Index, Index> groups;
  if (a.constant_term() != 0) groups[1] = a.constant_term();
  for (const Term& term : a.terms()) {
    Term axes;
    Term sizes{term.coefficient, {}};
    for (const Atom& atom : term.atoms) (atom->uses_axes ? axes : sizes).atoms.push_back(atom);
    Index& group = groups[from_term(axes)];
    group = group + from_term(sizes);
  }
  return groups;
}

/// a == b * quotient + rest.
struct Split {
  Index quotient;
  Index rest;
};

Split split_multiples(const Index& a, const Index& b) {
  Index quotient = b.is_constant() ? floor_divide(a.constant_term(), b.constant_term()) : 0;
  if (b.terms().size() + static_cast<size_t>(b.constant_term() != 0) == 1) {
    for (const Term& term : a.terms()) {
      if (auto part = divide_term(term, leading_term(b))) quotient = quotient + from_term(*part);
    }
  } else {
    for (const auto& [axes, size] : group_by_axes(a)) {
      if (auto part = exact_div(size, b)) quotient = quotient + *part * axes;
    }
  }
  return {quotient, a - b * quotient};
}

/// The quotient, if it is the same wherever `a` is.
std::optional<Index> fixed_quotient(const Index& a, const Index& b) {
  if (a == 0) return 0;
  if (auto divisor = b.as_constant()) {
    auto [low, high] = polynomial::interval_of(a);
    if (low && high && floor_divide(*low, *divisor) == floor_divide(*high, *divisor)) {
      return floor_divide(*low, *divisor);
    }
  }
  if (provably_less(a, b) && provably_nonnegative(a)) return 0;
  if (!b.is_constant() && provably_less(a, 0) && provably_nonnegative(a + b)) return -1;
  return std::nullopt;
}

/// a == factor * high + low and b == factor * divisor, with low in [0, factor).
struct CommonFactor {
  Index factor;
  Index divisor;
  Index high;
  Index low;
};

std::optional<CommonFactor> find_common_factor(const Index& a, const Index& b) {
  int64_t content = b.constant_term();
  for (const Term& term : b.terms()) content = std::gcd(content, term.coefficient);
  Indices candidates;
  for (const auto& [axes, size] : group_by_axes(a)) {
    if (!size.is_constant() && provably_nonnegative(size)) candidates.push_back(size);
  }
  for (const Term& term : a.terms()) candidates.emplace_back(std::gcd(content, term.coefficient));
  for (const Index& factor : candidates) {
    auto divisor = factor == 1 ? std::nullopt : exact_div(b, factor);
    if (!divisor) continue;
    auto [high, low] = split_multiples(a, factor);
    if (auto carry = fixed_quotient(low, factor)) {
      return CommonFactor{factor, *divisor, high + *carry, low - factor * *carry};
    }
  }
  return std::nullopt;
}

const AtomNode* lone_atom(const Term& term, AtomKind kind) {
  return term.atoms.size() == 1 && term.atoms[0]->kind == kind ? term.atoms[0].get() : nullptr;
}

Index divide_rest(const Index& a, const Index& b) {
  if (auto quotient = fixed_quotient(a, b)) return *quotient;
  if (auto common = find_common_factor(a, b)) return floor_div(common->high, common->divisor);
  for (const Term& term : a.terms()) {
    const AtomNode* inner = lone_atom(term, AtomKind::FloorDiv);
    if (inner != nullptr && term.coefficient == 1) {
      return floor_div(inner->left + inner->right * (a - from_term(term)), inner->right * b);
    }
  }
  if (const AtomNode* inner = a.as_atom(); inner != nullptr && inner->kind == AtomKind::Mod) {
    if (auto count = exact_div(inner->right, b)) return mod(floor_div(inner->left, b), *count);
  }
  return make_atom(AtomKind::FloorDiv, a, b);
}

size_t count_divisions(const Index& a) {
  size_t count = 0;
  for (const Term& term : a.terms()) {
    for (const Atom& atom : term.atoms) {
      if (atom->kind == AtomKind::FloorDiv || atom->kind == AtomKind::Mod) {
        count += 1 + count_divisions(atom->left);
      }
    }
  }
  return count;
}

Index expand_remainder(const Index& a, const Atom& remainder) {
  auto [coefficient, rest] = polynomial::factor_out(a, remainder);
  return rest + coefficient * (remainder->left -
                               remainder->right * floor_div(remainder->left, remainder->right));
}

}  // namespace

std::optional<Index> exact_div(const Index& a, const Index& b) {
  if (b == 0) return std::nullopt;
  Index quotient;
  Index rest = a;
  while (rest != 0) {
    auto part = divide_term(leading_term(rest), leading_term(b));
    if (!part) return std::nullopt;
    quotient = quotient + from_term(*part);
    rest = rest - from_term(*part) * b;
  }
  return quotient;
}

Index floor_div(const Index& a, const Index& b) {
  if (auto divisor = b.as_constant()) {
    if (a.is_constant()) return floor_divide(a.constant_term(), *divisor);
    if (*divisor == 0) return 0;
    if (*divisor == 1) return a;
    if (*divisor < 0) return floor_div(-a, -b);
  }
  auto [quotient, rest] = split_multiples(a, b);
  return quotient + divide_rest(rest, b);
}

Index ceil_div(const Index& a, const Index& b) {
  if (a.is_constant() && b.is_constant()) return ceil_divide(a.constant_term(), b.constant_term());
  if (b.is_constant() && b.constant_term() < 0) return ceil_div(-a, -b);
  return floor_div(a + b - 1, b);
}

Index mod(const Index& a, const Index& b) {
  if (b == 0) return a;
  if (b.is_constant() && b.constant_term() < 0) return -mod(-a, -b);
  Index rest = split_multiples(a, b).rest;
  if (auto quotient = fixed_quotient(rest, b)) return rest - b * *quotient;
  if (auto common = find_common_factor(rest, b)) {
    return common->factor * mod(common->high, common->divisor) + common->low;
  }
  for (const Term& term : rest.terms()) {
    const AtomNode* inner = lone_atom(term, AtomKind::Mod);
    if (inner != nullptr && exact_div(inner->right * term.coefficient, b)) {
      return mod(rest - from_term(term) + inner->left * term.coefficient, b);
    }
  }
  return make_atom(AtomKind::Mod, rest, b);
}

Index polynomial::in_lowest_terms(const Index& a) {
  int64_t content = 0;
  for (const Term& term : a.terms()) {
    if (term.coefficient == INT64_MIN) return a;
    content = std::gcd(content, term.coefficient);
  }
  if (content <= 1) return a;
  std::vector<Term> terms(a.terms().begin(), a.terms().end());
  for (Term& term : terms) term.coefficient /= content;
  return {floor_divide(a.constant_term(), content), std::move(terms)};
}

Index polynomial::join_remainders(const Index& a) {
  if (a.terms().size() < 2) return a;
  std::vector<Atom> remainders;
  for (const Term& term : a.terms()) {
    for (const Atom& atom : term.atoms) {
      if (atom->kind == AtomKind::Mod) remainders.push_back(atom);
    }
  }
  if (remainders.empty()) return a;
  size_t divisions = count_divisions(a);
  if (divisions < 2) return a;
  Index all_expanded = a;
  for (const Atom& remainder : remainders) {
    Index expanded = expand_remainder(a, remainder);
    if (count_divisions(expanded) < divisions) return join_remainders(expanded);
    all_expanded = expand_remainder(all_expanded, remainder);
  }
  return count_divisions(all_expanded) < divisions ? join_remainders(all_expanded) : a;
}

}  // namespace insitu
