// Most claims that the prover meets are false, and a few values show that sooner than its search.

#include <algorithm>

#include "index/polynomial.h"
#include "support/arithmetic.h"

namespace insitu {
namespace {

/// One value for each size and axis.
class SamplePoint {
 public:
  SamplePoint(int64_t size, bool at_last_step) : size_(size), at_last_step_(at_last_step) {}

  bool makes_negative(const Index& a, std::span<const Index> facts) {
    const auto holds = [&](const Index& fact) { return value_of(fact) >= 0; };
    return value_of(a) < 0 && std::ranges::all_of(facts, holds) && is_possible_;
  }

 private:
  int64_t value_of(const Index& a) {
    int64_t sum = a.constant_term();
    for (const Term& term : a.terms()) {
      int64_t value = term.coefficient;
      for (const Atom& atom : term.atoms)
        is_possible_ &= !__builtin_mul_overflow(value, value_of(*atom), &value);
      is_possible_ &= !__builtin_add_overflow(sum, value, &sum);
    }
    return sum;
  }

  int64_t value_of(const AtomNode& atom) {
    if (atom.kind == AtomKind::Size) return std::min(size_, atom.at_most.value_or(size_));
    const int64_t left = value_of(atom.left);
    const int64_t right = value_of(atom.right);
    if (atom.kind == AtomKind::Min) return std::min(left, right);
    if (atom.kind == AtomKind::Max) return std::max(left, right);
    // A claim holds only where its axes have points and its divisors are positive.
    is_possible_ &= (atom.kind == AtomKind::Axis ? left : right) > 0;
    if (!is_possible_) return 0;
    if (atom.kind == AtomKind::Axis) return at_last_step_ ? left - 1 : 0;
    return atom.kind == AtomKind::FloorDiv ? floor_divide(left, right)
                                           : (left % right + right) % right;
  }

  int64_t size_;
  bool at_last_step_;
  bool is_possible_ = true;
};

}  // namespace

bool polynomial::is_negative_somewhere(const Index& a, std::span<const Index> facts) {
  for (const int64_t size : {1021, 1}) {
    if (SamplePoint(size, true).makes_negative(a, facts)) return true;
    if (a.uses_axes() && SamplePoint(size, false).makes_negative(a, facts)) return true;
  }
  return false;
}

}  // namespace insitu
