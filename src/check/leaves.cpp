#include "check/leaves.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "tile/dot.h"

namespace insitu::check {
namespace {

using tile::Bounds;
using tile::Leaf;

bool spans(const tile::Range& range, const Index& dimension) {
  return provably_at_most(range.origin, 0) &&
         provably_at_most(dimension, range.origin + range.extent);
}

bool is_quotient(const Term& term) {
  return term.atoms.size() == 1 && term.atoms[0]->kind == AtomKind::FloorDiv &&
         term.atoms[0]->right.is_constant();
}

/// Rewrites (a + b) / d - a / d as (r + b) / d, for any remainder r. Bounding the two quotients
/// apart would lose the rounding that they share.
Index cancel_quotients(const Index& index) {
  for (const Term& first : index.terms()) {
    for (const Term& second : index.terms()) {
      if (!is_quotient(first) || !is_quotient(second) || first.coefficient <= 0 ||
          first.coefficient != -second.coefficient)
        continue;
      const AtomNode& later = *first.atoms[0];
      const AtomNode& earlier = *second.atoms[0];
      auto scale = exact_div(later.right, earlier.right);
      Indices moving;
      if (scale) collect_axes(later.left - earlier.left * *scale, moving);
      if (!scale ||
          std::ranges::any_of(moving, [&](const Index& axis) { return earlier.left.uses(axis); }))
        continue;
      Index joined =
          floor_div(later.left + (Index::axis(earlier.right) - earlier.left) * *scale, later.right);
      return cancel_quotients(index - Index(0, {first, second}) + joined * first.coefficient);
    }
  }
  return index;
}

bool contains(const std::vector<Bounds>& outer, const std::vector<Bounds>& inner) {
  return std::ranges::equal(outer, inner, [](const Bounds& a, const Bounds& b) {
    return a == b || (provably_at_most(min(a.low, b.high), b.low) &&
                      provably_at_most(b.high, max(a.high, b.low)));
  });
}

/// The last leaf is the interior. Along each axis in turn, others must hold what lies beside it.
void check_cover(const std::vector<Leaf>& leaves, const Indices& axes) {
  std::vector<Bounds> rest;
  for (const Index& axis : axes) rest.push_back({0, axis.extent()});
  for (size_t d = 0; d < axes.size(); ++d) {
    const Index& whole = axes[d].extent();
    const Bounds& interior = leaves.back().bounds[d];
    auto expect_leaf = [&](const Bounds& side) {
      rest[d] = side;
      prove(std::ranges::any_of(leaves,
                                [&](const Leaf& leaf) { return contains(leaf.bounds, rest); }),
            "the leaves cover axis {}", d);
    };
    if (interior.low != 0) expect_leaf({0, min(interior.low, whole)});
    if (interior.high != whole) expect_leaf({max(interior.high, 0), whole});
    rest[d] = interior;
  }
}

void check_side(const Leaf& leaf, const Piece& piece) {
  prove(piece.body->op == ScalarOp::Guard, "a leaf that takes one side is of a guard");
  tile::Box box;
  for (const auto& [low, high] : leaf.bounds) box.push_back({low, high - low});
  Scalar condition = substitute(piece.body->args[0], piece.axes, any_point(box, piece.axes));
  prove(condition->op == ScalarOp::Constant &&
            (condition->bits != 0) == (leaf.side == Leaf::Side::Inside),
        "a leaf takes the side of its guard that it says");
}

void check_register_tile(const tile::LoopNest& nest) {
  prove(nest.lanes > 0 && std::has_single_bit(static_cast<uint64_t>(nest.lanes)),
        "a vector's lanes are a power of two");
  prove(nest.columns.empty() ? (nest.reduced_columns > 0) == (nest.lanes > 1)
                             : nest.reduced_columns == 0,
        "the lanes run either along columns or along a reduction");
  prove(nest.row_count > 0 && nest.vectors > 0 && (nest.row_count == 1 || !nest.rows.empty()) &&
            (nest.vectors == 1 || nest.lanes > 1),
        "a register tile has rows and vectors only where its loops do");
  prove(nest.last_rows != tile::LastRows::Shorter || nest.row_count > 1,
        "a shorter register tile has a row");
  prove(!nest.transposes ||
            (nest.row_count == nest.lanes && nest.last_rows == tile::LastRows::Single &&
             nest.unrolled.empty() && !nest.columns.empty()),
        "a transposition has whole squares");
}

/// Lowering takes each sum of such a leaf by the dot product of its encoding.
void check_dot_products(const tile::LoopNest& nest, const Piece& piece) {
  const std::vector<Scalar> sums = contractions_in(piece.body);
  prove(std::ranges::count(sums, nest.dot, dot_of) > 0, "a leaf's instruction is that of its sum");
  for (const Scalar& sum : sums) {
    const Dot dot = dot_of(sum);
    if (!dot) continue;
    prove(tile::can_multiply(dot, sum), "a dot product gives its sum exactly");
    prove(!nest.columns.empty() && nest.lanes > 1 && nest.lanes % dot.rows == 0,
          "the lanes of a dot product run along columns");
    for (size_t d : nest.columns) {
      prove(dot.rows == 1 || !uses_axis(data_factor(sum), piece.axes[d]),
            "the columns of a matrix instruction share their data");
    }
  }
}

}  // namespace

bool covers(const tile::Range& outer, const tile::Range& inner, const Index& dimension) {
  return outer == inner || spans(outer, dimension) ||
         (provably_at_most(outer.origin, inner.origin) &&
          provably_at_most(inner.origin + inner.extent, outer.origin + outer.extent));
}

bool holds_load(const tile::Box& window, const Stage& stage, const ScalarNode& load,
                const Indices& axes, const Indices& values) {
  for (size_t d = 0; d < window.size(); ++d) {
    if (spans(window[d], stage.axes[d].extent())) continue;
    if (load.op != ScalarOp::Load) return false;
    Index place = cancel_quotients(substitute(load.indices[d], axes, values) - window[d].origin);
    if (!provably_nonnegative(place) || !provably_less(place, window[d].extent)) return false;
  }
  return true;
}

Indices any_point(const tile::Box& box, const Indices& axes) {
  Indices point;
  for (size_t d = 0; d < box.size(); ++d) {
    const auto& [origin, extent] = box[d];
    bool is_whole = origin == 0 && extent == axes[d].extent();
    point.push_back(extent == 1 ? origin : is_whole ? axes[d] : origin + Index::axis(extent));
  }
  return point;
}

void check_nest(const tile::LoopNest& nest, const Piece& piece, const tile::Box& box) {
  std::vector<size_t> looped;
  for (const auto* axes : {&nest.outer, &nest.rows, &nest.columns, &nest.unrolled})
    looped.insert(looped.end(), axes->begin(), axes->end());
  std::vector<size_t> all(piece.axes.size());
  std::iota(all.begin(), all.end(), 0);
  prove(std::ranges::is_permutation(looped, all), "a leaf has one loop for each axis");
  std::vector<size_t> ordered = nest.outer;
  std::erase_if(ordered, [&](size_t d) { return std::ranges::count(piece.sequential, d) == 0; });
  prove(ordered.size() == piece.sequential.size() && std::ranges::is_sorted(ordered),
        "sequential axes run in order");
  prove(!nest.has_passes || (!nest.rows_outside && !piece.body->is_fallback && ordered.empty()),
        "passes are loops around the rows of a plain product");
  for (size_t d : nest.unrolled)
    prove(box[d].origin == 0 && box[d].extent.is_constant(), "an unrolled axis has fixed points");
  check_register_tile(nest);
  if (nest.dot) check_dot_products(nest, piece);
}

void check_leaves(const std::vector<Leaf>& leaves, const Piece& piece, const tile::Box& box) {
  prove(!leaves.empty() && box.size() == piece.axes.size(), "a statement has its piece's axes");
  for (const Leaf& leaf : leaves) {
    prove(leaf.bounds.size() == box.size(), "a leaf has bounds for each axis");
    for (size_t d = 0; d < box.size(); ++d) {
      prove(!box[d].extent.uses_axes() && !leaf.bounds[d].low.uses_axes() &&
                !leaf.bounds[d].high.uses_axes() && provably_nonnegative(leaf.bounds[d].low) &&
                provably_at_most(leaf.bounds[d].high, piece.axes[d].extent()),
            "a leaf stays within axis {}", d);
    }
    check_nest(leaf.nest, piece, box);
    if (leaf.side != Leaf::Side::Either) check_side(leaf, piece);
  }
  check_cover(leaves, piece.axes);
}

std::vector<std::optional<size_t>> follow_axis(const Kernel& kernel, const Index& axis) {
  std::vector<std::optional<size_t>> followers(kernel.locals.size());
  if (kernel.pieces.size() > 1) return followers;
  // For each stage, the dimensions that all of its readers so far index with their own follower.
  std::vector<std::optional<std::vector<size_t>>> agreed(kernel.locals.size());
  auto read = [&](const Scalar& body, const std::optional<Index>& own) {
    visit(body, [&](const Scalar& load) {
      if (!load->is_load() || load->source.kind != Source::Kind::Local) return;
      auto& dimensions = agreed[load->source.number];
      if (!dimensions) {
        dimensions.emplace(kernel.locals[load->source.number].axes.size());
        std::iota(dimensions->begin(), dimensions->end(), 0);
      }
      std::erase_if(*dimensions, [&](size_t d) {
        return load->op != ScalarOp::Load || own != load->indices[d];
      });
    });
  };
  read(kernel.pieces[0].body, axis);
  for (const LookupAxis& found : kernel.pieces[0].lookups) read(found.position, axis);
  for (size_t i = followers.size(); i-- > 0;) {
    if (agreed[i] && !agreed[i]->empty()) followers[i] = agreed[i]->front();
    const Stage& stage = kernel.locals[i];
    read(stage.body, followers[i] ? std::optional(stage.axes[*followers[i]]) : std::nullopt);
  }
  return followers;
}

}  // namespace insitu::check
