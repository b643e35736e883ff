#pragma once

#include "loops/expression.h"
#include "tile/dot.h"

namespace insitu::loops {

/// Lowers the last axis of a sum of products to a dot product.
class DotWriter {
 public:
  DotWriter(Evaluator& evaluator, TaskScope& scope, tile::Dot dot, Scalar sum);

  /// Whether the dot product gives this sum, and each factor's fields are neighbours in memory.
  bool suits(const Point& point);
  /// Adds a step to what has been summed so far. The point binds all axes of the sum but the last.
  Register add(Register so_far, const Point& point);
  /// The sum, from what the last step gave.
  Register finish(Register so_far);

 private:
  Point at_field(const Point& point, int64_t field) const;
  /// A load's fields, with as many lanes for each of the point's as the dot product has fields.
  Register read_fields(const Scalar& load, const Point& point);
  Register evaluate_fields(const Scalar& node, Point& point);
  /// A factor as 32-bit words.
  Register words(const Scalar& factor, Point& point);
  Register apply(tile::Dot dot, Register so_far, Register a, Register b);

  Evaluator& evaluator_;
  TaskScope& scope_;
  Writer& writer_;
  tile::Dot dot_;
  Scalar sum_;
};

}  // namespace insitu::loops
