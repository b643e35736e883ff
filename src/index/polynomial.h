#pragma once

#include <optional>

#include "index/index.h"

/// What the simplifier's files share. Other layers use index/index.h.
namespace insitu::polynomial {

int compare(const Atom& a, const Atom& b);
int compare(const Index& a, const Index& b);

/// The atom as it stands, with no simplification.
Index make_atom(AtomKind kind, const Index& left, const Index& right);
Index from_term(const Term& term);

/// coefficient * atom + rest, where `rest` has no term with that atom as a factor.
struct Linear {
  Index coefficient;
  Index rest;
};
Linear factor_out(const Index& a, const Atom& atom);

/// An index that is at least zero exactly where `a` is, and whose terms share no factor.
Index in_lowest_terms(const Index& a);

/// Constant bounds, where there are any.
struct Interval {
  std::optional<int64_t> low;
  std::optional<int64_t> high;
};
Interval interval_of(const Index& a);

/// True only if `a` is negative at one of a few values of its sizes and axes, at which none of the
/// `facts` is.
bool is_negative_somewhere(const Index& a, std::span<const Index> facts = {});

/// Turns b * (a / b) + a % b back into a, wherever that leaves fewer divisions.
Index join_remainders(const Index& a);

}  // namespace insitu::polynomial
