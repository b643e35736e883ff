#pragma once

#include "loops/expression.h"
#include "tile/dot.h"

namespace insitu::loops {

/// Sums a contraction at each point of a register tile, with the dot product that its encoding
/// names. The tile checker has proved that this gives the sum, so there is no other way to fall to.
class DotWriter {
 public:
  /// Starts each sum at zero.
  DotWriter(Evaluator& evaluator, TaskScope& scope, Scalar sum, const std::vector<Point>& points);

  /// Adds a step. These are the same points, with all axes of the sum bound but the last.
  void add(const std::vector<Point>& points);
  /// Notes each point's sum at that point.
  void finish(std::vector<Point>& points);

 private:
  /// Some rows and columns of the register tile, whose sums one instruction adds to.
  struct Accumulator {
    std::vector<size_t> points;  ///< One for each row.
    int64_t first_lane = 0;
    Register variable;
  };

  /// A load's fields, with as many lanes for each of the point's as the dot product has fields.
  Register read_fields(const Scalar& load, const Point& point);
  Register evaluate_fields(const Scalar& node, Point& point);
  /// A factor, with a word of fields in each lane. It has one lane if all would be equal.
  Register words(const Scalar& factor, const Point& point);
  Register apply(Dot dot, Register so_far, Register a, Register b);
  /// Adds each two neighbouring int16 of `halves` to a lane of `so_far`.
  Register add_halves(Register so_far, Register halves);

  Evaluator& evaluator_;
  TaskScope& scope_;
  Writer& writer_;
  Scalar sum_;
  Dot dot_;
  Type type_;                      ///< Of an accumulator.
  bool is_data_first_ = true;      ///< Among the instruction's operands.
  bool widens_each_step_ = false;  ///< It adds in int16, which could not hold the whole sum.
  std::vector<Accumulator> accumulators_;
};

}  // namespace insitu::loops
