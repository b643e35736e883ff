#pragma once

#include <optional>
#include <vector>

#include "graph/evaluator.h"
#include "graph/graph.h"

namespace insitu::tvm {

/// The value of an index that holds no axis, with each symbolic size at one sample value.
int64_t at_sample_sizes(const Index& index);

/// A result that may hold nothing but elements of `source`, each from a fixed position.
struct Move {
  struct Sample {
    std::vector<int64_t> element;  ///< Of the result.
    Scalar load;                   ///< What it holds, with constant indices.
  };

  ValueId source;
  /// Over the axes of a plain kernel that has no other load of the source. Otherwise null.
  Scalar load;
  /// The first element, the next one along each dimension, and then others. Empty if not known.
  std::vector<Sample> samples;
  bool may_repeat = true;  ///< False only if no element of the source is taken twice.
};

/// Finds the operands that another compiler might make a result a view of.
///
/// Every operand is one until a witness shows otherwise: an element of the result that, on some
/// numbers, is no fixed element of that operand. So `x * 1`, a stack of one tensor and a copy with
/// any loops are all moves, and so is whatever is too hard to evaluate.
class MoveFinder {
 public:
  explicit MoveFinder(const Graph& graph);
  MoveFinder(const MoveFinder&) = delete;
  MoveFinder& operator=(const MoveFinder&) = delete;

  /// For a kernel or a builtin.
  std::vector<Move> moves_of(const Node& node);

 private:
  class Probe;

  std::optional<Move> move_from(const Node& node, ValueId source);

  const Graph& graph_;
  IdVector<ValueId, const Node*> definitions_;
  IdVector<ValueId, bool> is_foldable_;
  Evaluator constants_;
};

}  // namespace insitu::tvm
