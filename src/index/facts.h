#pragma once

#include <map>
#include <vector>

#include "index/index.h"

namespace insitu {

/// Inequalities that are known to hold at some place in a program, and what follows from them.
///
///   facts.assume(n - 3);  facts.implies(n - 1 - i)   // true, for an axis i < 3
class Facts {
 public:
  /// Takes `nonnegative` to be at least zero from now on.
  void assume(const Index& nonnegative);
  void assume_at_most(const Index& a, const Index& b);
  /// True only if `a` is at least zero wherever the facts hold. False is always a safe answer.
  /// Unlike `provably_nonnegative`, it does not take a symbolic divisor to be positive.
  bool implies(const Index& a) const;

  /// `a`, with each minimum and maximum that the facts decide replaced by its value.
  Index simplified(const Index& a) const;

  /// `rewind(mark())` forgets what was assumed in between.
  size_t mark() const { return facts_.size(); }
  void rewind(size_t mark);

  /// A few of the facts that have the atom as a factor, the simplest first.
  Indices about(const Atom& atom) const;

 private:
  bool is_proved(const Index& a) const;
  bool holds_for_each_remainder(const Index& a) const;
  void assume_consequences(const Index& fact, int depth);
  void assume(const Index& nonnegative, int depth);
  Index simplified(const Atom& atom) const;

  Indices facts_;
  std::map<Index, std::vector<size_t>> by_atom_;
};

}  // namespace insitu
