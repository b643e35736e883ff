#pragma once

#include <optional>
#include <vector>

#include "kernel/kernel.h"

namespace insitu {

/// A range of one dimension that moves with the tile. It may reach past the dimension's ends.
struct Range {
  Index origin;  ///< Over the axes that count tiles.
  Index extent;
};
using Window = std::vector<Range>;

/// The loops over one stage's or piece's axes, which are named by position. The innermost step is
/// a register tile: `row_count` rows by `vectors` vectors, all reduced in one loop.
struct NestSchedule {
  std::vector<size_t> outer;     ///< Plain loops, outermost first.
  std::vector<size_t> rows;      ///< Flattened into one loop.
  std::vector<size_t> columns;   ///< Flattened into one loop, which the lanes run along.
  std::vector<size_t> unrolled;  ///< Each point is written out, so that they share their work.
  int64_t row_count = 1;
  int64_t vectors = 1;
  int64_t lanes = 1;
  /// With no columns, the lanes run along this many of a reduction's last axes, flattened.
  size_t reduced_columns = 0;
  bool rows_outside = false;   ///< Whether the loop over rows encloses the loop over columns.
  bool roll_epilogue = false;  ///< What follows the reduction is a loop over the tile's rows.
  bool prefetch = false;       ///< Fetch the next panel of weights while this one is used.
};

/// A stage that is `inside` within a box, and a constant around it: padding.
struct Border {
  Indices low;
  Indices high;
  Scalar inside;
  Scalar fill;
};

/// Where a tile keeps its window of a local stage.
struct StageSchedule {
  Window window;
  Index offset;     ///< In the thread's scratch.
  Indices strides;  ///< In bytes.
  NestSchedule nest;
  std::optional<Border> border;
  /// What the thread's previous tile left is intact, so an equal window need not be computed again.
  bool persists = false;
  /// The dimension along which the windows of successive tiles overlap. The overlap is moved.
  std::optional<size_t> slides;
};

struct TileSchedule {
  Indices counters;           ///< For each axis of the piece: an axis that counts its tiles, or 0.
  std::vector<size_t> order;  ///< The piece's axes, with the one whose tile changes slowest first.
  Window window;
  NestSchedule nest;
  std::vector<std::optional<StageSchedule>> stages;  ///< Nothing for those that it does not need.
};

}  // namespace insitu
