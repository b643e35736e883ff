#include "schedule/directions.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "support/arithmetic.h"
#include "target/instructions.h"

namespace insitu {
namespace {

constexpr double kUnlimited = std::numeric_limits<double>::infinity();
constexpr int64_t kMostShallowDepth = 256;
constexpr int64_t kMostDepthToTranspose = 64;
/// Steps that lie further apart, in bytes, skip most of what is fetched ahead of them.
constexpr int64_t kMostStreamStride = 512;
/// A direction that costs this share of the best so far, or more, is no better: the simpler stays.
constexpr double kGainForDirection = 0.95;
/// The load slots for a lane that is fetched alone, and the factor if a guard may switch it off.
constexpr double kGatherSlots = 1.5;
constexpr double kGuardedGatherFactor = 2.5;

bool has(const std::vector<size_t>& list, size_t item) {
  return std::ranges::count(list, item) > 0;
}

bool uses_any(const Index& index, const Indices& axes) {
  return std::ranges::any_of(axes, [&](const Index& axis) { return index.uses(axis); });
}

bool is_contiguous(const Index& position, const Index& axis) {
  auto affine = as_affine(position, {axis});
  return affine && affine->strides[0] == 1;
}

/// In load slots, for lanes that are fetched one by one. Neighbours that agree are fetched once.
/// It stops counting at `enough`.
double gather_slots(const Index& position, const Index& lane, double enough) {
  double slots = kGatherSlots;
  Index previous = substitute(position, {lane}, {0});
  for (int64_t number = 1; number < lane.extent().constant_term() && slots < enough; ++number) {
    Index next = substitute(position, {lane}, {number});
    if (next != previous)
      slots += (next - previous).uses_axes() ? kGatherSlotsWithDivision : kGatherSlots;
    previous = next;
  }
  return slots;
}

/// Whether all that it computes, apart from tests of indices, is integers of at most 16 bits.
bool has_only_shorts(const Scalar& body) {
  bool found = true;
  visit(body, [&](const Scalar& node) {
    bool is_test = node.dtype() == DType::Bool || node.dtype() == DType::I64;
    found = found &&
            (is_test ? !node->is_load() : is_integer(node.dtype()) && size_of(node.dtype()) <= 2);
  });
  return found && is_integer(body.dtype()) && size_of(body.dtype()) <= 2;
}

class DirectionChooser {
 public:
  DirectionChooser(const LeafWork& work, const Target& target, const Estimator& estimate)
      : work_(work),
        piece_(work.piece),
        accesses_(work.accesses),
        steps_(work.reduction ? work.reduction->indices : Indices()),
        target_(target),
        estimate_(estimate) {}

  Directions choose(const std::vector<bool>& spanned) {
    nest_.lanes = machine::lanes_for_groups((work_.product ? work_.product : piece_.body).dtype(),
                                            work_.encoding.group, target_);
    nest_.panel = work_.encoding.panel;
    nest_.unrolled = selector_axes(piece_);
    find_contiguous_axes();
    std::erase_if(nest_.unrolled, [&](size_t axis) { return !spanned[axis]; });
    choose_lanes(spanned);
    fill_short_lanes();
    choose_rows();
    for (size_t i = 0; i < accesses_.size(); ++i) {
      if (is_streamed(i) && !has(nest_.streamed, *accesses_[i].operand))
        nest_.streamed.push_back(*accesses_[i].operand);
    }
    for (size_t axis = 0; axis < piece_.axes.size(); ++axis) {
      if (!has(nest_.rows, axis) && !has(nest_.columns, axis) && !has(nest_.unrolled, axis))
        nest_.outer.push_back(axis);
    }
    nest_.has_passes = work_.mixes_weights() && outer_loops_share_panel();
    if (!nest_.columns.empty()) nest_.dot = work_.encoding.dot;
    if (work_.product)
      nest_.instruction = machine::instruction_for(nest_.dot, work_.product.dtype(), target_).name;
    return std::move(chosen_);
  }

 private:
  struct Trial {
    double cycles = 0;  ///< For each point.
    std::vector<Directions::Pattern> patterns;
  };

  Indices axes_at(const std::vector<size_t>& positions) const {
    Indices axes;
    for (size_t position : positions) axes.push_back(piece_.axes[position]);
    return axes;
  }

  /// A plain copy can load vectors along such an axis, and transpose them.
  void find_contiguous_axes() {
    contiguous_.resize(accesses_.size());
    if (work_.depth > 0 || !piece_.sequential.empty() || !piece_.lookups.empty() ||
        !nest_.unrolled.empty() || work_.outer_operations > kMostUnrolledOperations)
      return;
    for (size_t i = 1; i < accesses_.size(); ++i) {
      for (size_t axis = 0; !accesses_[i].guarded && axis < piece_.axes.size(); ++axis) {
        if (is_contiguous(accesses_[i].position, piece_.axes[axis]) &&
            estimate_(piece_.axes[axis].extent()) >= nest_.lanes)
          contiguous_[i] = axis;
      }
    }
  }

  /// Classifies the accesses for lanes along these axes. It stops, with the rest unclassified, once
  /// the cycles reach `enough`.
  Trial try_lanes(const Indices& lane_axes, int64_t lanes, bool reducing, double enough) const {
    Indices extents = extents_of(lane_axes);
    int64_t count = std::max<int64_t>(estimate_(product(extents)), 1);
    // A partial vector needs masks, which cost about as much again.
    double share = static_cast<double>(ceil_divide(count, lanes) + (count % lanes != 0 ? 1 : 0)) /
                   static_cast<double>(count);
    auto weight_of = [&](bool is_reduced) {
      return is_reduced ? work_.depth * share : reducing ? 1 : share;
    };
    // At first each access counts as one load, which is the least.
    Trial trial{work_.inner_operations * weight_of(true) +
                work_.outer_operations * weight_of(false) +
                (reducing ? 2 * static_cast<double>(lanes) : 0)};
    for (const LeafAccess& access : accesses_)
      trial.cycles += weight_of(access.reduced) * access.share * (1 + access.operations);
    if (trial.cycles >= enough) return trial;

    Index lane = Index::axis(lanes);
    Index flat = Index::axis(ceil_div(product(extents), lanes)) * lanes + lane;
    Indices coordinates = delinearize(flat, extents);
    for (size_t i = 0; i < accesses_.size() && trial.cycles < enough; ++i) {
      const LeafAccess& access = accesses_[i];
      double weight = weight_of(access.reduced) * access.share;
      Directions::Pattern pattern;
      // A load that stays a constant away from the one before has the same pattern.
      if (i > 1 && access.guarded == accesses_[i - 1].guarded &&
          (access.position - accesses_[i - 1].position).is_constant()) {
        pattern = trial.patterns.back();
      } else if (uses_any(access.position, lane_axes)) {
        Index position = substitute(access.position, lane_axes, coordinates);
        auto affine = as_affine(position, {lane});
        pattern.follows_lanes = !affine || affine->strides[0] != 0;
        if (!affine || (pattern.follows_lanes && affine->strides[0] != 1)) {
          bool transposes =
              contiguous_[i] && std::ranges::count(lane_axes, piece_.axes[*contiguous_[i]]) == 0;
          double most = transposes ? 1 + std::log2(static_cast<double>(lanes)) : kUnlimited;
          double slots =
              gather_slots(position, lane, std::min(most, 2 + (enough - trial.cycles) / weight));
          pattern.slots = std::min(slots * (access.guarded ? kGuardedGatherFactor : 1), most);
        }
      }
      trial.cycles += weight * (pattern.slots - 1);
      trial.patterns.push_back(pattern);
    }
    return trial;
  }

  /// A dot product needs columns, and a matrix instruction ones that its data does not vary along.
  void choose_lanes(const std::vector<bool>& spanned) {
    const Dot dot = work_.encoding.dot;
    Trial best = try_lanes({}, 1, false, kUnlimited);
    if (dot) best.cycles = kUnlimited;
    auto is_free = [&](size_t axis) {
      return !has(piece_.sequential, axis) && !has(nest_.unrolled, axis) &&
             (dot.rows == 1 || !uses_axis(data_factor(work_.product), piece_.axes[axis]));
    };
    auto consider = [&](const std::vector<size_t>& columns, size_t reduced_columns) {
      Indices axes = columns.empty()
                         ? Indices(steps_.end() - static_cast<int>(reduced_columns), steps_.end())
                         : axes_at(columns);
      Trial trial = try_lanes(axes, nest_.lanes, columns.empty(), best.cycles * kGainForDirection);
      if (trial.cycles >= best.cycles * kGainForDirection) return;
      best = std::move(trial);
      nest_.columns = columns;
      nest_.reduced_columns = reduced_columns;
    };
    for (size_t axis = piece_.axes.size(); axis-- > 0;) {
      if (is_free(axis) && piece_.axes[axis].extent() != 1) consider({axis}, 0);
    }
    std::vector<size_t> last_axes;
    for (size_t axis = piece_.axes.size(); axis-- > 0;) {
      if (!is_free(axis)) break;
      last_axes.insert(last_axes.begin(), axis);
      if (last_axes.size() > 1) consider(last_axes, 0);
      if (!spanned[axis]) break;
    }
    for (size_t count = 1; count <= steps_.size() && (!dot || nest_.columns.empty()); ++count)
      consider({}, count);
    patterns_ = std::move(best.patterns);
    if (nest_.columns.empty() && nest_.reduced_columns == 0) nest_.lanes = 1;
  }

  /// Gives a vector twice the lanes, where its integers have at most 16 bits.
  void fill_short_lanes() {
    Indices columns = axes_at(nest_.columns);
    if (work_.depth > 0 || columns.empty() || !has_only_shorts(piece_.body) ||
        !exact_div(product(extents_of(columns)), 2 * nest_.lanes))
      return;
    Directions wide{.patterns = try_lanes(columns, 2 * nest_.lanes, false, kUnlimited).patterns};
    if (wide.gathers()) return;
    nest_.lanes *= 2;
    patterns_ = wide.patterns;
  }

  /// Whether it is of a large operand, in order, and few points of the piece share each element.
  bool is_streamed(size_t i) const {
    const LeafAccess& access = accesses_[i];
    if (work_.mixes_weights() || !access.operand || !access.reduced ||
        !patterns_[i].follows_lanes || patterns_[i].slots > 1 || !work_.product ||
        !is_sum_of_products(work_.product))
      return false;
    int64_t sharers = 1;
    for (const Index& axis : piece_.axes) {
      if (!access.position.uses(axis)) sharers *= estimate_(axis.extent());
    }
    if (sharers > kMostRows || LeafWork::reach(access, estimate_) <= target_.l1_bytes) return false;
    auto affine = as_affine(access.position, {steps_.back()});
    return nest_.panel > 0 || (affine && !affine->strides[0].uses_axes() &&
                               access.bytes * estimate_(affine->strides[0]) <= kMostStreamStride);
  }

  void choose_rows() {
    if (!nest_.unrolled.empty()) {
      if (work_.mixes_weights()) share_formulas();
    } else if (!piece_.sequential.empty()) {
      // Each step waits for the one before, unless other sequences take turns with it.
      for (size_t axis = 0; nest_.lanes == 1 && axis < piece_.axes.size(); ++axis) {
        if (!has(piece_.sequential, axis) && piece_.axes[axis].extent() != 1) nest_.rows = {axis};
      }
    } else if (work_.depth == 0) {
      follow_strided_access();
    } else {
      share_loads();
      find_stencil();
      if (!chosen_.taps) transpose_stores();
    }
  }

  /// In a transposition, makes the innermost loop use up the cache lines that the lanes touch.
  void follow_strided_access() {
    for (size_t i = 0; i < accesses_.size(); ++i) {
      for (size_t axis = 0; patterns_[i].slots > 1 && axis < piece_.axes.size(); ++axis) {
        if (!is_contiguous(accesses_[i].position, piece_.axes[axis]) || has(nest_.columns, axis))
          continue;
        nest_.rows = {axis};
        nest_.transposes = contiguous_[i] == axis && !nest_.columns.empty();
      }
    }
  }

  /// Rows pay off where they share a loaded vector, so this takes the load that most points share.
  void share_loads() {
    int64_t most = 1;
    for (size_t i = 0; i < accesses_.size(); ++i) {
      const LeafAccess& access = accesses_[i];
      if (!access.reduced || !patterns_[i].follows_lanes || access.share < 1) continue;
      std::vector<size_t> rows;
      for (size_t axis = 0; axis < piece_.axes.size(); ++axis) {
        if (!has(nest_.columns, axis) && !access.position.uses(piece_.axes[axis]))
          rows.push_back(axis);
      }
      int64_t count = estimate_(product(extents_of(axes_at(rows))));
      bool shares_stream = count > 1 && is_streamed(i);
      if (chosen_.rows_share_stream && !shares_stream) continue;
      if (shares_stream || count > most || (count == most && count > 1 && access.operations > 0)) {
        chosen_.rows_share_stream = shares_stream;
        chosen_.shared_bytes = access.bytes;
        most = count;
        nest_.rows = rows;
      }
    }
    // Finding a row among symbolic extents takes divisions, which a shallow sum does not hide.
    if (nest_.rows.size() > 1 && work_.depth <= kMostShallowDepth) {
      const Index& last = piece_.axes[nest_.rows.back()].extent();
      if (!last.is_constant() && estimate_(last) >= kMostRows) nest_.rows = {nest_.rows.back()};
    }
    for (size_t i = 0; i < accesses_.size(); ++i)
      patterns_[i].follows_rows = uses_any(accesses_[i].position, axes_at(nest_.rows));
  }

  /// The rows are the axes that no part of the weights' formula varies along.
  void share_formulas() {
    const Indices rows = rows_among(piece_.axes, work_.product);
    for (size_t axis = 0; axis < piece_.axes.size(); ++axis) {
      if (std::ranges::count(rows, piece_.axes[axis]) > 0 && !has(nest_.columns, axis))
        nest_.rows.push_back(axis);
    }
    for (size_t i = 0; i < accesses_.size(); ++i)
      patterns_[i].follows_rows = !accesses_[i].reduced || !patterns_[i].follows_lanes;
  }

  /// Loops that change the formula but not the weights that it mixes can share a panel.
  bool outer_loops_share_panel() const {
    const std::vector<Scalar> weights = shared_loads(work_.product);
    auto moves_weights = [&](size_t axis) { return uses_axis(weights[0], piece_.axes[axis]); };
    return !weights.empty() && !nest_.outer.empty() &&
           std::ranges::none_of(nest_.outer, moves_weights);
  }

  void find_stencil() {
    const int64_t taps = estimate_(steps_.back().extent());
    if (nest_.columns.empty() || taps > kMostUnrolledExtent) return;
    for (size_t i = 0; i < accesses_.size(); ++i) {
      if (!accesses_[i].reduced || !patterns_[i].follows_rows || !patterns_[i].follows_lanes)
        continue;
      auto affine =
          as_affine(accesses_[i].position, {piece_.axes[nest_.rows.back()], steps_.back()});
      if (!affine || affine->strides[1] == 0 || !exact_div(affine->strides[0], affine->strides[1]))
        continue;
      nest_.rows = {nest_.rows.back()};
      chosen_.taps = std::max<int64_t>(taps, 1);
    }
  }

  /// Storing each lane alone would take longer than a shallow sum does.
  void transpose_stores() {
    if (nest_.rows.empty() || nest_.columns.empty()) return;
    const Index& row = piece_.axes[nest_.rows.back()];
    nest_.transposes = is_contiguous(accesses_[0].position, row) && patterns_[0].slots > 1 &&
                       work_.depth <= kMostDepthToTranspose &&
                       work_.outer_operations <= kMostUnrolledOperations &&
                       estimate_(row.extent()) >= nest_.lanes;
    if (nest_.transposes) patterns_[0].slots = 1 + std::log2(static_cast<double>(nest_.lanes));
  }

  const LeafWork& work_;
  const Piece& piece_;
  const std::vector<LeafAccess>& accesses_;
  const Indices steps_;  ///< The axes of the deepest reduction.
  const Target& target_;
  const Estimator& estimate_;
  /// For each access, an axis with a vector's worth of points along which it is contiguous.
  std::vector<std::optional<size_t>> contiguous_;
  Directions chosen_;
  tile::LoopNest& nest_ = chosen_.nest;
  std::vector<Directions::Pattern>& patterns_ = chosen_.patterns;
};

}  // namespace

bool Directions::gathers() const {
  return std::ranges::any_of(patterns, [](const Pattern& each) { return each.slots != 1; });
}

Directions choose_directions(const LeafWork& work, const std::vector<bool>& spanned,
                             const Target& target, const Estimator& estimate) {
  return DirectionChooser(work, target, estimate).choose(spanned);
}

}  // namespace insitu
