#pragma once

#include <optional>
#include <vector>

#include "kernel/kernel.h"

namespace insitu {

/// A range of one dimension that moves with the tile. It may reach past the dimension's ends.
struct Range {
  Index origin;  ///< Over the axes that count tiles.
  Index extent;

  bool operator==(const Range&) const = default;
};
using Window = std::vector<Range>;

/// What each tile needs of a tensor.
struct Need {
  Window window;
  /// Of a stage: the part of the window that a tile computes. Where the windows of successive tiles
  /// overlap along the dimension `slides`, the overlap is moved up and only the rest is fresh.
  Window fresh;
  std::optional<size_t> slides;
  /// A thread that starts in mid-row first runs the stage for this many tiles before its own, to
  /// fill the overlaps.
  int64_t lead = 0;
};
constexpr int64_t kMostLead = 32;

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
struct StageSchedule : Need {
  Index offset;     ///< In the thread's scratch.
  Indices strides;  ///< In bytes.
  NestSchedule nest;
  std::optional<Border> border;
  /// What the thread's previous tile left is intact, so an equal window need not be computed again.
  bool persists = false;
};

struct TileSchedule {
  Indices counters;           ///< For each axis of the piece: an axis that counts its tiles, or 0.
  std::vector<size_t> order;  ///< The piece's axes, with the one whose tile changes slowest first.
  /// If stages slide, their windows count tiles along the last cut axis with this axis, less
  /// kMostLead, so that they hold for tiles before the first too. Otherwise 0.
  Index early_counter;
  Window window;
  NestSchedule nest;
  std::vector<std::optional<StageSchedule>> stages;  ///< Nothing for those that it does not need.

  /// The counter that rises by one from a tile to the next, or 0 if there is one tile.
  Index fastest_counter() const {
    Index counter = 0;
    for (size_t axis : order) counter = counters[axis] == 0 ? counter : counters[axis];
    return counter;
  }
};

}  // namespace insitu
