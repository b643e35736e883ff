#include "ops/growing_loop.h"

#include <algorithm>

#include "ops/creation.h"

namespace insitu::ops {
namespace {

constexpr int64_t kFirstSpareCapacity = 32;
/// Doubling this often passes any size.
constexpr int64_t kMostRehearsals = 64;

/// A dimension of a carried tensor that changes.
struct Varying {
  size_t tensor = 0;
  size_t axis = 0;
  std::optional<Index> step;  ///< What each trip adds, if every trip runs and adds the same.
};
using Dimensions = std::vector<Varying>;

ValueId size_value(Builder& builder, const Index& size) {
  return full(builder, {}, index_value(size));
}

Indices sizes_at(const Builder& builder, const Dimensions& varying, const ValueIds& tensors) {
  Indices sizes;
  for (const Varying& each : varying)
    sizes.push_back(builder.shape(tensors[each.tensor])[each.axis]);
  return sizes;
}

std::vector<TensorType> types_with(const Builder& builder, const ValueIds& tensors,
                                   const Dimensions& varying, const Indices& sizes) {
  std::vector<TensorType> types = types_of(builder, tensors);
  for (size_t k = 0; k < varying.size(); ++k)
    types[varying[k].tensor].shape[varying[k].axis] = sizes[k];
  return types;
}

/// Builds the body in a block that is then dropped, with a free size for each of `varying`. Adds
/// the other dimensions that then change, and sets the steps. Returns whether it added any.
bool find_more_varying(Builder& builder, const ValueIds& initial, const TripBody& body,
                       Dimensions& varying) {
  Indices free(varying.size());
  for (Index& size : free) size = builder.trip_size();
  const Index trip = builder.trip_size();
  const size_t before = varying.size();
  bool never_stops = false;
  const Block block = build_block(
      builder, types_with(builder, initial, varying, free), [&](const ValueIds& carried) {
        ValueIds next = body(trip, carried);
        never_stops = builder.try_elements(next[0]) == Indices{1};
        for (size_t i = 0; i < carried.size(); ++i) {
          if (builder.rank(next[i]) != builder.rank(carried[i])) {
            builder.fail("a carried tensor goes from {} to {}, but must keep its rank",
                         to_string(builder.type(initial[i])), to_string(builder.type(next[i])));
          }
          for (size_t d = 0; d < builder.rank(carried[i]); ++d) {
            const Index& size = builder.shape(carried[i])[d];
            if (std::ranges::count(free, size) == 0 &&
                !builder.is_required_equal(size, builder.shape(next[i])[d])) {
              varying.push_back({i, d});
            }
          }
        }
        return next;
      });
  if (varying.size() > before) return true;
  const Indices after = sizes_at(builder, varying, block.results);
  for (size_t k = 0; k < before; ++k) {
    const Index step = after[k] - free[k];
    const bool changes =
        step.uses(trip) || uses_inner_size(block, {step}) ||
        std::ranges::any_of(free, [&](const Index& size) { return step.uses(size); });
    if (never_stops && !changes && provably_nonnegative(step)) varying[k].step = step;
  }
  return false;
}

/// `room`, with as much of `x` as fits written at `offset`.
ValueId written_into(Builder& builder, ValueId room, ValueId x, const Indices& offset) {
  Indices extents = builder.shape(x);
  for (size_t d = 0; d < extents.size(); ++d) {
    extents[d] = min(extents[d], builder.shape(room)[d] - offset[d]);
  }
  const Indices all = make_axes(builder.shape(room));
  const Indices within = make_axes(extents);
  Indices write = within;
  for (size_t d = 0; d < write.size(); ++d) write[d] = write[d] + offset[d];
  return builder.assemble(builder.type(room), {{all, all, builder.at(room, all)},
                                               {within, write, builder.at(x, within)}});
}

/// `room`, which holds `old`, with `next` in its place. Where that only joins a tensor to the end
/// of `old`, only that one is written, so a trip's cost does not grow with the trips before it.
ValueId stored(Builder& builder, ValueId room, ValueId old, ValueId next) {
  const Indices origin(builder.rank(room), 0);
  const Node* node = builder.definition(next);
  const Kernel* join = node != nullptr ? node->kernel() : nullptr;
  const auto copies_operand = [&](size_t i) {
    const Piece& piece = join->pieces[i];
    return piece.body->op == ScalarOp::Load && piece.body->source == Source::operand(i) &&
           piece.body->indices == piece.axes && extents_of(piece.axes) == join->operands[i].shape &&
           piece.axes.size() == origin.size();
  };
  if (join != nullptr && join->pieces.size() == 2 && node->operands.size() == 2 &&
      node->operands[0] == old && copies_operand(0) && copies_operand(1) &&
      join->pieces[0].write == join->pieces[0].axes) {
    Indices offset = join->pieces[1].write;
    for (size_t d = 0; d < offset.size(); ++d) offset[d] = offset[d] - join->pieces[1].axes[d];
    if (std::ranges::none_of(offset, &Index::uses_axes)) {
      return written_into(builder, room, node->operands[1], offset);
    }
  }
  return written_into(builder, room, next, origin);
}

/// The loop at one capacity for each varying dimension. Their sizes follow its carried tensors.
class PaddedLoop {
 public:
  PaddedLoop(Builder& builder, const ValueIds& initial, const Dimensions& varying,
             Indices capacities)
      : builder_(builder),
        initial_(initial),
        varying_(varying),
        capacities_(std::move(capacities)) {}

  /// Stops after the first trip that outgrows a capacity.
  ValueIds run(const TripBody& body, const LoopRunner& runner) {
    const std::vector<TensorType> types = types_with(builder_, initial_, varying_, capacities_);
    ValueIds padded = initial_;
    for (size_t i = 0; i < padded.size(); ++i) {
      if (!varies(i)) continue;
      const ValueId room = full(builder_, types[i].shape, number(types[i].dtype, 0));
      padded[i] = written_into(builder_, room, initial_[i], Indices(types[i].rank(), 0));
    }
    for (const Index& size : sizes_at(builder_, varying_, initial_)) {
      padded.push_back(size_value(builder_, size));
    }
    return runner(padded, [&](const Index& trip, const ValueIds& carried) {
      const ValueIds old = cropped(carried, false);
      return repadded(carried, old, body(trip, old));
    });
  }

  /// The values without their padding and their sizes. A known step ends at its capacity.
  ValueIds cropped(ValueIds values, bool is_last) {
    const auto first = values.begin() + std::ssize(initial_);
    Indices sizes;
    for (size_t k = 0; k < varying_.size(); ++k) {
      sizes.push_back(is_last && varying_[k].step
                          ? capacities_[k]
                          : builder_.bind_size(values[initial_.size() + k], capacities_[k]));
    }
    values.erase(first, first + std::ssize(varying_));
    const std::vector<TensorType> types = types_with(builder_, initial_, varying_, sizes);
    for (size_t i = 0; i < types.size(); ++i) {
      if (!varies(i)) continue;
      values[i] = builder_.compute(types[i].shape,
                                   [&](const Indices& at) { return builder_.at(values[i], at); });
    }
    return values;
  }

 private:
  bool varies(size_t tensor) const {
    return std::ranges::count(varying_, tensor, &Varying::tensor) > 0;
  }

  ValueIds repadded(const ValueIds& rooms, const ValueIds& old, ValueIds next) {
    const Indices sizes = sizes_at(builder_, varying_, next);
    const std::vector<TensorType> types = types_with(builder_, initial_, varying_, sizes);
    for (size_t i = 0; i < old.size(); ++i) {
      if (!varies(i)) continue;
      require_same_dtype(builder_, {old[i], next[i]});
      const ValueId fitted = restate_shape(builder_, next[i], types[i].shape, "a size changed");
      next[i] = stored(builder_, rooms[i], old[i], fitted);
    }
    ValueIds size_values;
    for (size_t k = 0; k < sizes.size(); ++k) {
      size_values.push_back(size_value(builder_, sizes[k]));
      if (varying_[k].step) continue;
      const Scalar outgrown = less(index_value(capacities_[k]), index_value(sizes[k]));
      next[0] = full(builder_, {}, builder_.at(next[0], {}) & ~outgrown);
    }
    next.insert(next.begin() + std::ssize(old), size_values.begin(), size_values.end());
    return next;
  }

  Builder& builder_;
  const ValueIds& initial_;
  const Dimensions& varying_;
  Indices capacities_;
};

Indices bind_sizes(Builder& builder, const ValueIds& scalars) {
  Indices sizes;
  for (const ValueId scalar : scalars) {
    const std::optional<Indices> known = builder.try_elements(scalar);
    sizes.push_back(known ? known->at(0) : builder.bind_size(scalar));
  }
  return sizes;
}

/// Runs the loop until a run outgrows no capacity, and gives the capacities of that run.
ValueIds find_capacities(Builder& builder, const ValueIds& initial, const Dimensions& varying,
                         const ValueIds& first, const TripBody& body, const LoopRunner& rehearse) {
  ValueIds operands = first;
  operands.insert(operands.begin(), full(builder, {}, integer(DType::Bool, 1)));
  const std::vector<TensorType> types = types_of(builder, operands);
  operands.insert(operands.begin(), size_value(builder, kMostRehearsals));
  Loop loop{builder.trip_size()};
  loop.body = build_block(builder, types, [&](const ValueIds& carried) {
    const Indices capacities = bind_sizes(builder, {carried.begin() + 1, carried.end()});
    const ValueIds last = PaddedLoop(builder, initial, varying, capacities).run(body, rehearse);
    Scalar again = integer(DType::Bool, 0);
    ValueIds next;
    for (size_t k = 0; k < varying.size(); ++k) {
      const Scalar size = builder.at(last[initial.size() + k], {});
      const Scalar outgrown = less(index_value(capacities[k]), size);
      next.push_back(full(builder, {}, select(outgrown, size + size, index_value(capacities[k]))));
      again = again | outgrown;
    }
    next.insert(next.begin(), full(builder, {}, again));
    return next;
  });
  const ValueIds found = builder.add({.op = std::move(loop), .operands = operands}, types);
  return {found.begin() + 1, found.end()};
}

}  // namespace

ValueIds growing_loop(Builder& builder, const Scalar& trips, const ValueIds& initial,
                      const TripBody& body, const LoopRunner& rehearse, const LoopRunner& run) {
  Dimensions varying;
  for (bool more = true; more;) more = find_more_varying(builder, initial, body, varying);
  const Indices first_sizes = sizes_at(builder, varying, initial);
  ValueIds capacities;
  bool all_known = true;
  for (size_t k = 0; k < varying.size(); ++k) {
    const std::optional<Index>& step = varying[k].step;
    const Scalar spare = step ? trips * index_value(*step) : index_value(kFirstSpareCapacity);
    capacities.push_back(full(builder, {}, index_value(first_sizes[k]) + spare));
    all_known = all_known && step;
  }
  if (!all_known) {
    const ValueIds found = find_capacities(builder, initial, varying, capacities, body, rehearse);
    for (size_t k = 0; k < varying.size(); ++k) {
      if (!varying[k].step) capacities[k] = found[k];
    }
  }
  PaddedLoop loop(builder, initial, varying, bind_sizes(builder, capacities));
  return loop.cropped(loop.run(body, run), true);
}

}  // namespace insitu::ops
