// R.layout_transform, whose map splits, joins and reorders dimensions.

#include "relax/operator_table.h"

namespace insitu::relax {
namespace {

/// The last index of a dimension that holds every value of `index`, in whole tiles.
Index last_index(const Builder& b, const Index& index) {
  Index last = index.constant_term();
  for (const Term& term : index.terms()) {
    Index part = term.coefficient;
    bool varies = false;
    for (const Atom& atom : term.atoms) {
      varies = varies || atom->uses_axes;
      if (!atom->uses_axes) {
        part = part * Index(atom);
      } else if (atom->kind == AtomKind::Axis) {
        part = part * (atom->left - 1);
      } else if (atom->kind == AtomKind::FloorDiv) {
        part = part * floor_div(last_index(b, atom->left), atom->right);
      } else if (atom->kind == AtomKind::Mod) {
        part = part * (atom->right - 1);
      } else {
        b.fail("the index map may only add, multiply, divide and take remainders");
      }
    }
    if (!varies || term.coefficient > 0) last = last + part;
  }
  return last;
}

Object transform_layout(Builder& b, const Arguments& a) {
  const ValueId x = a.tensor("x");
  const auto* map = a.object("index_map").as<IndexMap>();
  if (map == nullptr) a.reject("index_map", "a lambda");
  // Axes with no known bound keep the simplifier from dropping the padding of `i % 4` for i < 3.
  const Indices axes = make_axes(b.shape(x));
  Indices unbounded;
  Indices extents;
  for (size_t d = 0; d < axes.size(); ++d) {
    extents.push_back(Index::own_size(fmt::format("#extent{}", d)));
    unbounded.push_back(Index::axis(extents.back()));
  }
  TensorType type{b.dtype(x)};
  for (const Index& index : map->apply(unbounded)) {
    type.shape.push_back(substitute(last_index(b, index) + 1, extents, b.shape(x)));
  }
  Piece moved{axes, map->apply(axes), b.at(x, axes)};
  for (const Index& index : moved.write) {
    if (!provably_nonnegative(index)) b.fail("the index map may give a negative index");
  }
  // Nothing proves that the map keeps elements apart, so they are moved in order.
  for (size_t d = 0; d < axes.size(); ++d) moved.sequential.push_back(d);
  const Indices all = make_axes(type.shape);
  const Scalar padding =
      a.has("pad_value") ? a.scalar("pad_value", type.dtype) : integer(type.dtype, 0);
  return b.assemble(type, {{all, all, padding}, moved});
}

}  // namespace

void add_layout_transform(OperatorTable& table) {
  table.add(
      "layout_transform(x, index_map, pad_value=None, axis_separators=None, "
      "input_axis_separators=None)",
      transform_layout);
}

}  // namespace insitu::relax
