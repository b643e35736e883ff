// Proofs of inequalities, and the minimum and maximum that rest on them.

#include <algorithm>
#include <utility>

#include "index/constant_bounds.h"
#include "index/facts.h"
#include "index/index.h"
#include "index/polynomial.h"
#include "support/arithmetic.h"

namespace insitu {
namespace {

using polynomial::Interval;
using polynomial::interval_of;
using Bound = std::optional<int64_t>;

Bound add_bounds(Bound a, Bound b) {
  int64_t sum = 0;
  return a && b && !__builtin_add_overflow(*a, *b, &sum) ? Bound(sum) : std::nullopt;
}

Bound multiply_bounds(Bound a, Bound b) {
  int64_t result = 0;
  return a && b && !__builtin_mul_overflow(*a, *b, &result) ? Bound(result) : std::nullopt;
}

bool is_nonnegative(const Interval& a) { return a.low && *a.low >= 0; }

Interval scale(const Interval& a, int64_t factor) {
  Interval scaled{multiply_bounds(a.low, factor), multiply_bounds(a.high, factor)};
  if (factor < 0) std::swap(scaled.low, scaled.high);
  return scaled;
}

Interval smaller_of(const Interval& a, const Interval& b) {
  Bound high = a.high ? a.high : b.high;
  if (a.high && b.high) high = std::min(*a.high, *b.high);
  return {a.low && b.low ? Bound(std::min(*a.low, *b.low)) : std::nullopt, high};
}

Interval interval_of_atom(const AtomNode& atom) {
  if (atom.kind == AtomKind::Size) return {0, atom.at_most};
  Interval left = interval_of(atom.left);
  if (atom.kind == AtomKind::Axis) {
    return {0, left.high ? Bound(std::max<int64_t>(*left.high, 1) - 1) : std::nullopt};
  }
  Interval right = interval_of(atom.right);
  switch (atom.kind) {
    case AtomKind::Mod:
      return {0, atom.right.is_constant() ? add_bounds(right.high, -1) : std::nullopt};
    case AtomKind::Min:
      return smaller_of(left, right);
    case AtomKind::Max:
      return scale(smaller_of(scale(left, -1), scale(right, -1)), -1);
    default:
      break;
  }
  auto divisor = atom.right.as_constant();
  if (!divisor) return is_nonnegative(left) ? Interval{0, left.high} : Interval{};
  auto divide = [&](Bound a) { return a ? Bound(floor_divide(*a, *divisor)) : std::nullopt; };
  return {divide(left.low), divide(left.high)};
}

Interval interval_of_term(const Term& term) {
  Interval range = interval_of_atom(*term.atoms.front());
  for (size_t i = 1; i < term.atoms.size(); ++i) {
    Interval factor = interval_of_atom(*term.atoms[i]);
    if (!is_nonnegative(range) || !is_nonnegative(factor)) return {};
    range = {multiply_bounds(range.low, factor.low), multiply_bounds(range.high, factor.high)};
  }
  return scale(range, term.coefficient);
}

/// Whether `inner` is a factor somewhere within the arguments of `outer`.
bool holds_atom(const AtomNode& outer, const Atom& inner) {
  if (outer.kind == AtomKind::Size || outer.kind == AtomKind::Axis) return false;
  for (const Index* argument : {&outer.left, &outer.right}) {
    for (const Term& term : argument->terms()) {
      for (const Atom& atom : term.atoms) {
        if (polynomial::compare(atom, inner) == 0 || holds_atom(*atom, inner)) return true;
      }
    }
  }
  return false;
}

/// Replaces one atom at a time by a bound that can only make the expression smaller. The bound
/// comes from the atom's definition, or from a fact.
class Prover {
 public:
  Prover() = default;
  /// Each line of the argument uses at most `depth` of the facts.
  Prover(const Facts& facts, int depth)
      : facts_(&facts), depth_(depth), budget_(kBudgetWithFacts) {}

  bool nonnegative(const Index& a) {
    auto [low, high] = interval_of(a);
    if (low && *low >= 0) return true;
    if ((high && *high < 0) || a.is_constant() || --budget_ < 0) return false;
    if (depth_ == 0 && polynomial::is_negative_somewhere(a)) return false;
    if (facts_ == nullptr) return holds_by_definition(a);
    const Index lowest = polynomial::in_lowest_terms(a);
    return holds_by_fact(lowest) || holds_by_definition(lowest);
  }

 private:
  static constexpr int kBudgetWithFacts = 1500;
  static constexpr int kFactsForDivisor = 3;

  bool holds_by_definition(const Index& a) {
    Atom atom = next_to_eliminate(a);
    if (!atom) return false;
    auto [coefficient, rest] = polynomial::factor_out(a, atom);
    if (nonnegative(coefficient)) return holds_at_lowest(*atom, coefficient, rest);
    if (nonnegative(-coefficient)) return holds_at_highest(*atom, coefficient, rest);
    return false;
  }

  /// Subtracts the multiple of a fact that cancels one of the atoms. Those of sizes wait until no
  /// axis is left, since an axis's extent may yet bring them back.
  bool holds_by_fact(const Index& a) {
    if (depth_ == 0) return false;
    Indices seen;
    for (const Term& term : a.terms()) {
      for (const Atom& atom : term.atoms) {
        if (atom->uses_axes != a.uses_axes() || std::ranges::count(seen, Index(atom)) > 0) continue;
        seen.emplace_back(atom);
        const Index coefficient = polynomial::factor_out(a, atom).coefficient;
        for (const Index& fact : facts_->about(atom)) {
          --depth_;
          const bool holds = holds_without(a, coefficient, fact, atom);
          ++depth_;
          if (holds) return true;
        }
      }
    }
    return false;
  }

  bool holds_without(const Index& a, const Index& coefficient, const Index& fact,
                     const Atom& atom) {
    const Index step = polynomial::factor_out(fact, atom).coefficient;
    if (auto multiple = exact_div(coefficient, step))
      return provably_nonnegative(*multiple) && nonnegative(a - *multiple * fact);
    if (!step.is_constant()) return false;
    const int64_t sign = step.constant_term() < 0 ? -1 : 1;
    // A whole number whose multiple is above minus that multiplier is at least 0.
    return provably_nonnegative(coefficient * sign) &&
           nonnegative((a + 1) * step * sign - 1 - coefficient * sign * fact);
  }

  /// With facts, a divisor that may be zero bounds nothing.
  bool is_divisor(const Index& divisor) {
    if (facts_ == nullptr || divisor.is_constant()) return true;
    const int depth = std::exchange(depth_, kFactsForDivisor);
    const bool is_positive = nonnegative(divisor - 1);
    depth_ = depth;
    return is_positive;
  }

  /// Whether facts show which of a minimum's or a maximum's arguments it is.
  bool is_ordered(const Index& low, const Index& high) {
    return depth_ > 0 && nonnegative(high - low);
  }

  /// What an atom's bounds mention must still be there when it goes, so that the two can cancel.
  static Atom next_to_eliminate(const Index& a) {
    Atom best;
    int best_rank = 0;
    for (const Term& term : a.terms()) {
      for (const Atom& atom : term.atoms) {
        int rank = atom->uses_axes ? 4 : 2;
        if (atom->kind == AtomKind::Axis) rank = 3;
        if (atom->kind == AtomKind::Size) rank = atom->at_most && term.coefficient < 0 ? 1 : 0;
        if (rank == best_rank && rank % 2 == 0 && rank > 0 && holds_atom(*best, atom)) continue;
        if (rank > 0 && rank >= best_rank) {
          best = atom;
          best_rank = rank;
        }
      }
    }
    return best;
  }

  bool holds_at_lowest(const AtomNode& atom, const Index& factor, const Index& rest) {
    auto at = [&](const Index& value) { return nonnegative(factor * value + rest); };
    switch (atom.kind) {
      case AtomKind::Min:
        return (at(atom.left) || is_ordered(atom.right, atom.left - 1)) &&
               (at(atom.right) || is_ordered(atom.left, atom.right - 1));
      case AtomKind::Max:
        return at(atom.left) || at(atom.right);
      case AtomKind::FloorDiv:
        return (nonnegative(atom.left) && at(0)) ||
               holds_for_quotient(atom.left - atom.right + 1, atom.right, factor, rest);
      default:
        return at(0);
    }
  }

  bool holds_at_highest(const AtomNode& atom, const Index& factor, const Index& rest) {
    auto at = [&](const Index& value) { return nonnegative(factor * value + rest); };
    switch (atom.kind) {
      case AtomKind::Size:
        return atom.at_most && at(*atom.at_most);
      case AtomKind::Axis:
        return at(atom.left - 1);
      case AtomKind::Mod:
        return (at(atom.right - 1) && is_divisor(atom.right)) ||
               (nonnegative(atom.left) && at(atom.left));
      case AtomKind::Min:
        return at(atom.left) || at(atom.right) ||
               (facts_ != nullptr && holds_for_reflection(atom, factor, rest));
      case AtomKind::Max:
        return (at(atom.left) || is_ordered(atom.left + 1, atom.right)) &&
               (at(atom.right) || is_ordered(atom.right + 1, atom.left));
      default:
        return holds_for_quotient(atom.left, atom.right, factor, rest);
    }
  }

  /// A reflection is the smaller of two indices whose mean is fixed. One of those may be a maximum,
  /// which reflects at the other end.
  bool holds_for_reflection(const AtomNode& atom, const Index& factor, const Index& rest) {
    for (const auto& [side, other] : {std::pair(atom.left, atom.right), {atom.right, atom.left}}) {
      const AtomNode* inner = side.as_atom();
      if (inner == nullptr || inner->kind != AtomKind::Max) continue;
      return nonnegative(factor * min(inner->left, other) + rest) &&
             nonnegative(factor * min(inner->right, other) + rest);
    }
    return holds_for_quotient(atom.left + atom.right, 2, factor, rest);
  }

  /// With the quotient at exactly dividend / divisor. An integer above -1 is at least 0.
  bool holds_for_quotient(const Index& dividend, const Index& divisor, const Index& factor,
                          const Index& rest) {
    return nonnegative(factor * dividend + divisor * rest + divisor - 1) && is_divisor(divisor);
  }

  const Facts* facts_ = nullptr;
  int depth_ = 0;
  int budget_ = 100;
};

/// provably_at_most, where a difference that overflows proves nothing.
bool is_at_most(const Index& a, const Index& b) {
  Bound high = interval_of(a).high;
  Bound low = interval_of(b).low;
  if (high && low && *high <= *low) return true;
  try {
    return provably_at_most(a, b);
  } catch (const Error&) {
    return false;
  }
}

/// A size whose term is a maximum, or the negative of a minimum, is the larger of two cases. If one
/// of them never passes `floor`, only the other matters to max(size, floor). Without this, each
/// slice of a slice would mention the size before it twice.
std::optional<Index> only_case_above(const Index& size, int64_t floor) {
  if (size.uses_axes()) return std::nullopt;
  for (const Term& term : size.terms()) {
    const AtomNode& atom = *term.atoms[0];
    if (term.atoms.size() > 1 ||
        atom.kind != (term.coefficient > 0 ? AtomKind::Max : AtomKind::Min))
      continue;
    try {
      const Index rest = size - polynomial::from_term(term);
      Index left = rest + atom.left * term.coefficient;
      Index right = rest + atom.right * term.coefficient;
      if (is_at_most(left, floor)) return right;
      if (is_at_most(right, floor)) return left;
    } catch (const Error&) {  // A step overflowed.
      continue;
    }
  }
  return std::nullopt;
}

}  // namespace

Interval polynomial::interval_of(const Index& a) {
  Interval sum{a.constant_term(), a.constant_term()};
  for (const Term& term : a.terms()) {
    Interval part = interval_of_term(term);
    sum = {add_bounds(sum.low, part.low), add_bounds(sum.high, part.high)};
  }
  return sum;
}

std::optional<ConstantBounds> constant_bounds(const Index& a) {
  const auto [low, high] = interval_of(a);
  return low && high ? std::optional(ConstantBounds{*low, *high}) : std::nullopt;
}

bool provably_nonnegative(const Index& a) {
  try {
    return Prover().nonnegative(a);
  } catch (const Error&) {  // A step overflowed.
    return false;
  }
}

bool Facts::is_proved(const Index& a) const {
  constexpr int kMostFactsInArgument = 4;
  for (int depth = 0; depth <= (facts_.empty() ? 0 : kMostFactsInArgument); ++depth) {
    if (Prover(*this, depth).nonnegative(a)) return true;
  }
  return false;
}

Index min(const Index& a, const Index& b) {
  if (is_at_most(a, b)) return a;
  if (is_at_most(b, a)) return b;
  return polynomial::make_atom(AtomKind::Min, b < a ? b : a, b < a ? a : b);
}

Index max(const Index& a, const Index& b) {
  if (is_at_most(a, b)) return b;
  if (is_at_most(b, a)) return a;
  if (auto simpler = b.is_constant() ? only_case_above(a, b.constant_term()) : std::nullopt)
    return max(*simpler, b);
  return polynomial::make_atom(AtomKind::Max, b < a ? b : a, b < a ? a : b);
}

}  // namespace insitu
