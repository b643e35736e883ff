#include "index/facts.h"

#include <algorithm>
#include <numeric>

#include "index/polynomial.h"
#include "support/error.h"

namespace insitu {
namespace {

/// A fact with many minima has exponentially many consequences.
constexpr int kDeepestConsequence = 4;
constexpr size_t kMostFactsAboutAtom = 10;

}  // namespace

void Facts::assume(const Index& nonnegative) {
  try {
    assume(nonnegative, kDeepestConsequence);
  } catch (const Error&) {  // A consequence overflowed, and knowing less is safe.
    return;
  }
}

void Facts::assume_at_most(const Index& a, const Index& b) {
  try {
    assume(b - a);
  } catch (const Error&) {  // The difference overflowed, and knowing less is safe.
    return;
  }
}

void Facts::assume(const Index& nonnegative, int depth) {
  const Index fact = polynomial::in_lowest_terms(nonnegative);
  if (fact.is_constant() || polynomial::interval_of(fact).low.value_or(-1) >= 0) return;
  const auto known = by_atom_.find(Index(fact.terms()[0].atoms[0]));
  if (known != by_atom_.end() &&
      std::ranges::any_of(known->second, [&](size_t i) { return facts_[i] == fact; }))
    return;
  for (const Term& term : fact.terms()) {
    for (const Atom& atom : term.atoms) {
      std::vector<size_t>& numbers = by_atom_[Index(atom)];
      if (numbers.empty() || numbers.back() != facts_.size()) numbers.push_back(facts_.size());
    }
  }
  facts_.push_back(fact);
  if (depth > 0) assume_consequences(fact, depth - 1);
}

// A search that starts from its goal sees only the factors of a fact, and not what is inside them.
void Facts::assume_consequences(const Index& fact, int depth) {
  for (const Term& term : fact.terms()) {
    const Index rest = fact - polynomial::from_term(term);
    const int64_t factor = term.coefficient;
    if (term.atoms.size() > 1) {
      // A positive product of whole numbers that are not negative has no factor of zero.
      const auto is_natural = [](const Atom& atom) { return provably_nonnegative(Index(atom)); };
      if (factor < 0 || !provably_less(rest, 0) || !std::ranges::all_of(term.atoms, is_natural))
        continue;
      for (const Atom& atom : term.atoms) assume(Index(atom) - 1, depth);
      continue;
    }
    const AtomNode& atom = *term.atoms[0];
    if (atom.kind == AtomKind::Min || atom.kind == AtomKind::Max) {
      const Index left = atom.left * factor + rest;
      const Index right = atom.right * factor + rest;
      const bool both_hold = (atom.kind == AtomKind::Min) == (factor > 0);
      if (both_hold || provably_less(right, 0)) assume(left, depth);
      if (both_hold || provably_less(left, 0)) assume(right, depth);
    } else if (atom.kind == AtomKind::Mod) {
      assume((atom.left - atom.right * floor_div(atom.left, atom.right)) * factor + rest, depth);
    } else if (atom.kind == AtomKind::FloorDiv && atom.right.is_constant()) {
      const Index dividend = factor > 0 ? atom.left : atom.left - atom.right + 1;
      assume(dividend * factor + atom.right * rest, depth);
    }
  }
}

bool Facts::implies(const Index& a) const {
  try {
    if (polynomial::interval_of(a).low.value_or(-1) >= 0) return true;
    return !polynomial::is_negative_somewhere(a, facts_) &&
           (is_proved(a) || holds_for_each_remainder(a));
  } catch (const Error&) {  // A step overflowed.
    return false;
  }
}

// Bounding the quotients of one axis apart loses the rounding that they share, as in a shuffle.
bool Facts::holds_for_each_remainder(const Index& a) const {
  constexpr int64_t kLongestPeriod = 64;
  Index axis;
  int64_t period = 1;
  for (const Term& term : a.terms()) {
    const AtomNode& atom = *term.atoms.back();
    const bool divides = atom.kind == AtomKind::FloorDiv || atom.kind == AtomKind::Mod;
    if (!divides || !atom.left.is_axis() || !atom.right.is_constant() ||
        atom.right.constant_term() > kLongestPeriod || (period > 1 && atom.left != axis))
      continue;
    axis = atom.left;
    period = std::lcm(period, atom.right.constant_term());
    if (period > kLongestPeriod) return false;
  }
  for (int64_t remainder = 0; period > 1 && remainder < period; ++remainder) {
    const Index periods = ceil_div(axis.extent() - remainder, period);
    if (provably_at_most(periods, 0)) break;
    if (!is_proved(substitute(a, {axis}, {Index::axis(periods) * period + remainder})))
      return false;
  }
  return period > 1;
}

Index Facts::simplified(const Index& a) const {
  if (facts_.empty()) return a;
  try {
    Index sum = a.constant_term();
    for (const Term& term : a.terms()) {
      Index factors = term.coefficient;
      for (const Atom& atom : term.atoms) factors = factors * simplified(atom);
      sum = sum + factors;
    }
    return sum;
  } catch (const Error&) {  // A step overflowed.
    return a;
  }
}

Index Facts::simplified(const Atom& atom) const {
  if (atom->kind == AtomKind::Size || atom->kind == AtomKind::Axis) return Index(atom);
  const Index left = simplified(atom->left);
  const Index right = simplified(atom->right);
  if (atom->kind == AtomKind::Min || atom->kind == AtomKind::Max) {
    const bool is_least = atom->kind == AtomKind::Min;
    if (implies(right - left)) return is_least ? left : right;
    if (implies(left - right)) return is_least ? right : left;
    return is_least ? min(left, right) : max(left, right);
  }
  if (left == atom->left && right == atom->right) return Index(atom);
  return atom->kind == AtomKind::Mod ? mod(left, right) : floor_div(left, right);
}

void Facts::rewind(size_t mark) {
  for (; facts_.size() > mark; facts_.pop_back()) {
    for (const Term& term : facts_.back().terms()) {
      for (const Atom& atom : term.atoms) {
        const auto entry = by_atom_.find(Index(atom));
        if (entry == by_atom_.end()) continue;
        std::erase(entry->second, facts_.size() - 1);
        if (entry->second.empty()) by_atom_.erase(entry);
      }
    }
  }
}

Indices Facts::about(const Atom& atom) const {
  const auto entry = by_atom_.find(Index(atom));
  if (entry == by_atom_.end()) return {};
  Indices found;
  for (auto i = entry->second.rbegin(); i != entry->second.rend(); ++i) found.push_back(facts_[*i]);
  std::ranges::stable_sort(found, {}, [](const Index& fact) { return fact.terms().size(); });
  found.resize(std::min(found.size(), kMostFactsAboutAtom));
  return found;
}

}  // namespace insitu
