#include "check/trend.h"

namespace insitu::check {
namespace {

Trend together(Trend a, Trend b) {
  if (a == Trend::Flat) return b;
  return b == Trend::Flat || a == b ? a : Trend::Unknown;
}

Trend trend_of_atom(const AtomNode& atom, const Index& axis, const Facts& facts) {
  switch (atom.kind) {
    case AtomKind::Axis:
      return Trend::Rising;
    case AtomKind::Min:
    case AtomKind::Max:
      return together(trend_of(atom.left, axis, facts), trend_of(atom.right, axis, facts));
    case AtomKind::FloorDiv:
      return !atom.right.uses(axis) && facts.implies(atom.right) ? trend_of(atom.left, axis, facts)
                                                                 : Trend::Unknown;
    default:
      return Trend::Unknown;
  }
}

}  // namespace

Trend trend_of(const Index& index, const Index& axis, const Facts& facts) {
  // The terms with one moving factor are gathered, since only their sum need have a sign.
  std::map<Index, Index> slopes;
  for (const Term& term : index.terms()) {
    Term slope{term.coefficient, {}};
    Indices moving;
    for (const Atom& atom : term.atoms) {
      Index(atom).uses(axis) ? moving.push_back(Index(atom)) : slope.atoms.push_back(atom);
    }
    if (moving.size() > 1) return Trend::Unknown;
    if (!moving.empty()) slopes[moving[0]] = slopes[moving[0]] + Index(0, {slope});
  }
  Trend all = Trend::Flat;
  for (const auto& [factor, slope] : slopes) {
    Trend trend = trend_of_atom(*factor.as_atom(), axis, facts);
    if (trend != Trend::Unknown && !facts.implies(slope)) {
      if (!facts.implies(-slope)) return Trend::Unknown;
      trend = trend == Trend::Rising ? Trend::Falling : Trend::Rising;
    }
    all = together(all, trend);
  }
  return all;
}

}  // namespace insitu::check
