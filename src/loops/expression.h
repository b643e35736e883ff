#pragma once

#include <functional>
#include <map>
#include <unordered_map>
#include <vector>

#include "loops/buffers.h"
#include "tile/program.h"

namespace insitu::loops {

/// What the code of one task works with.
struct TaskScope {
  Frame& frame;
  std::map<Source, Buffer> buffers;
  Register lookup_fault;  ///< The number of the message for an index that is out of range.
  Source written;         ///< By the leaf in hand.
};

/// One vector's worth of an iteration space: what its axes stand for, and what is known there.
struct Point {
  Indices axes;
  Indices values;
  Lanes lanes;
  std::unordered_map<const ScalarNode*, Register> known;

  Index resolve(const Index& index) const { return substitute(index, axes, values); }
  /// The same point with more axes bound.
  Point with(const Indices& more_axes, const Indices& more_values) const;
};

/// The nodes of this kind that run wherever `body` does, and are within no reduction.
std::vector<Scalar> find_unconditional(ScalarOp op, const Scalar& body);

/// Adds code to a reduction's innermost loop, whose trips take this many steps.
using EachTrip = std::function<void(int64_t steps)>;

/// Lowers the expressions of one nest.
class Evaluator {
 public:
  Evaluator(TaskScope& scope, const tile::LoopNest& nest, const Scalar& body);

  Register evaluate(const Scalar& node, Point& point);
  /// Computes a Reduce at all points in one loop, and notes the result at each.
  void reduce(const Scalar& node, std::vector<Point>& points, const EachTrip& each_trip = {});
  /// Runs `body` where `position` is within the axis's extent, and records a fault elsewhere.
  void look_up(const Index& axis, Register position, const Point& point,
               const std::function<void(Point&)>& body);
  /// If a load's element at each point follows that at the point before, in each lane, loads them
  /// as vectors and notes the transposed vectors. There are as many points as lanes.
  void load_across(const Scalar& load, const std::vector<Point*>& points);
  Location location(const Scalar& load, const Point& point);
  /// `count` lanes, all real, or only those below `remaining`.
  Lanes make_lanes(int64_t count, const std::optional<Index>& remaining = {});

 private:
  Register compute(const Scalar& node, Point& point);
  Register choose(const Scalar& node, Point& point);
  /// A cast that ends a quantisation, or the way back from one; otherwise nothing.
  Register quantize(const Scalar& node, Point& point);
  /// A comparison of indices as one lane, if all lanes agree on it; otherwise nothing.
  Register compare_alike(const Scalar& node, const Point& point);
  Register add_or_fuse(Register sum, const Scalar& term, Point& point);
  void where(Register condition, const Point& point, const std::function<void(Point&)>& body);
  /// A loop over [0, extent) whose trips each take several steps.
  void in_long_trips(const Index& extent, const EachTrip& each_trip,
                     const std::function<void(const Index&)>& body);
  /// How many steps of the axis a load takes before it jumps, as in a view that joins the heads of
  /// attention, or 0. A loop for each such run keeps the division out of the innermost one.
  int64_t steps_in_run(const Scalar& reduction, const Index& axis, const Point& point);
  void accumulate(const Scalar& node, std::vector<Point>& points, const std::vector<Register>& sums,
                  int32_t lanes);
  void reduce_along_lanes(const Scalar& node, std::vector<Point>& points);
  /// Calls `body` with values for the axes: once in a loop for each, or once for each unrolled
  /// point.
  void sweep(const Indices& axes, size_t unrolled_from, Indices values,
             const std::function<void(const Indices&)>& body);

  TaskScope& scope_;
  Frame& frame_;
  Writer& writer_;
  const tile::LoopNest& nest_;
  bool may_fuse_ = true;
  std::map<int64_t, Index> lane_axes_;
  std::unordered_map<const ScalarNode*, std::pair<Scalar, Location>> locations_;
};

}  // namespace insitu::loops
