#pragma once

#include <optional>

#include "loops/expression.h"

namespace insitu::loops {

/// Where a product's loops stand as they start on a panel of weights.
struct PanelWalk {
  Scalar sum;
  Point point;  ///< The first of the panel's first register tile.
  Index first_column;
  Index columns;
  Index row_tiles;  ///< How many register tiles use the panel, and a bound on that with no axis.
  Index most_row_tiles;
  std::optional<size_t> outer_axis;  ///< That of the innermost loop around the columns.
};

/// Spreads the fetching of the next panel evenly over the work on this one. Gives nothing unless
/// the panels lie in memory as they are used.
EachTrip prefetch_next_panel(TaskScope& scope, Evaluator& evaluator, const tile::LoopNest& nest,
                             const PanelWalk& walk);

/// Fetches a window of an operand into the private cache, in equal shares that a leaf's register
/// tiles take in turn. It fetches nothing unless the window is made of rows that are evenly spaced.
class WindowPrefetcher {
 public:
  WindowPrefetcher(TaskScope& scope, const tile::Prefetch& wanted, const Index& shares);

  void fetch_share();

 private:
  Frame& frame_;
  Register base_;
  Register next_;  ///< A variable: the offset of the next run.
  Register last_;
  Register left_in_row_;
  Register runs_in_row_;
  Register to_next_row_;  ///< In bytes, from the last run of a row.
  Register runs_in_share_;
  int64_t lines_in_run_ = 0;
};

}  // namespace insitu::loops
