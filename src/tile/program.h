#pragma once

#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "kernel/contraction.h"
#include "kernel/kernel.h"

/// Tile programs: in which order, on which threads and through which scratch a kernel's points are
/// computed. The scheduler writes them, the tile checker proves them, and lowering translates them.
namespace insitu::tile {

/// [origin, origin + extent), which moves with the loops around it. It may pass a tensor's ends.
struct Range {
  Index origin;
  Index extent;

  bool operator==(const Range&) const = default;
};
using Box = std::vector<Range>;

/// [low, high), which does not move.
struct Bounds {
  Index low;
  Index high;

  bool operator==(const Bounds&) const = default;
};

/// A window of an operand that a later leaf reads. It changes no result, and may pass the ends.
struct Prefetch {
  size_t operand = 0;
  Box window;
};

/// What becomes of rows that do not fill their register tiles.
enum class LastRows : uint8_t {
  Repeated,  ///< The last row is repeated to fill one.
  Single,    ///< They run one by one.
  Shorter,   ///< The last few register tiles have one row less.
};

/// The loops of a leaf over its axes, which are named by position. The innermost step is a
/// register tile: `row_count` rows by `vectors` vectors, all reduced in one loop.
struct LoopNest {
  std::vector<size_t> outer;     ///< Plain loops, outermost first.
  std::vector<size_t> rows;      ///< Flattened into one loop.
  std::vector<size_t> columns;   ///< Flattened into one loop, which the lanes run along.
  std::vector<size_t> unrolled;  ///< Each point is written out, so that they share their work.
  int64_t row_count = 1;
  int64_t vectors = 1;
  int64_t lanes = 1;
  /// With no columns, the lanes run along this many of a reduction's last axes, flattened.
  size_t reduced_columns = 0;
  /// Whether the `outer` loops run within the loop over columns, as passes over one panel.
  bool has_passes = false;
  bool rows_outside = false;   ///< Whether the loop over rows encloses the loop over columns.
  bool roll_epilogue = false;  ///< What follows the reduction is a loop over the tile's rows.
  bool prefetch = false;       ///< Fetch the next panel of weights while this one is used.
  /// The large operands that a product reads once and in order, so it fetches ahead of its loads.
  std::vector<size_t> streamed;
  std::vector<Prefetch> prefetches;  ///< Fetched a little at each register tile.
  LastRows last_rows = LastRows::Repeated;
  /// Loads that run along the rows are made as vectors, `lanes` rows at a time, and transposed.
  bool transposes = false;
  /// Of a sum of products: the instruction that multiplies, and its encoding's dot product and
  /// panel. If `dot` is false, the leaf takes no dot product, whatever its encodings name.
  std::string instruction;
  Dot dot;
  int64_t panel = 0;
};

/// Where a thread keeps a window of a stage. Element p is at offset + dot(p - origin, strides)
/// bytes into the thread's scratch.
struct Buffer {
  Box window;
  Indices strides;
  Index offset;
  Index bytes;
};

/// The points of a statement's box that lie within `bounds`.
struct Leaf {
  /// Where the body is a guard, the side that it takes at all of these points, if it is known.
  enum class Side : uint8_t { Either, Inside, Padding };
  std::vector<Bounds> bounds;
  Side side = Side::Either;
  LoopNest nest;
};

/// Moves a buffer's elements down by `step` along a dimension, as its window has moved up.
struct Slide {
  size_t dimension = 0;
  Index step;
};

/// Computes a box of a stage into its buffer, or a box of the piece's points into the result.
struct Compute {
  Source destination;
  Box box;
  std::vector<Leaf> leaves;
  /// It is skipped where the buffer's window is that of the thread's previous tile.
  bool kept = false;
  /// In a SlidingLoop: how many steps before the tile's own it first runs, and what it does first.
  int64_t lead = 0;
  std::optional<Slide> slide;
};

/// In a ChunkLoop: adds a chunk of a stage's reduction to the stage's buffer, its accumulator.
struct Accumulate {
  size_t stage = 0;
  size_t axis = 0;  ///< The position, among the reduction's axes, of the one that is cut.
  LoopNest nest;
  LoopNest sweep;  ///< For the passes over the buffer that reduce nothing.
  /// Of a softmax's running maximum: the stage whose buffer receives exp(old - new).
  std::optional<size_t> correction;
  /// Of a sum of powers of that softmax: the load of the correction that it is first scaled by.
  Scalar scale;
};

struct Statement;
using Statements = std::vector<Statement>;

/// Brings windows that overlap from tile to tile up to date, along the last loop over tiles.
///
/// With t that loop's counter, the body runs with `position` at t + lead. A thread that did not
/// just run tile t - 1 first runs it at each position from t on, to fill the overlaps.
struct SlidingLoop {
  Index position;
  int64_t lead = 0;
  Statements body;
};

/// Runs the body for each `size` of the `total` steps of some reductions, in order. First it gives
/// each accumulator the value of an empty reduction.
struct ChunkLoop {
  Index counter;
  int64_t size = 1;
  Index total;
  Statements body;
  /// Of attention: a chunk is skipped where the whole window of this stage is masked, as
  /// tile/masks.h defines. The test takes so many points of the last axis at a time.
  struct Skip {
    size_t powers = 0;
    int64_t lanes = 1;
  };
  std::optional<Skip> skip;

  /// How many steps the chunk in hand has: `size`, or a symbol that stands for `steps_left()`.
  Index length() const;
  Index steps_left() const { return min(total - counter * size, size); }
};

struct Statement {
  std::variant<Compute, Accumulate, SlidingLoop, ChunkLoop> op;
};

/// How one piece runs. In-place writes may rely on this much and no more:
///
/// - A piece ends before the next one starts. Its tiles run in any order, and at the same time.
/// - A tile first computes what it needs of the local stages, and only then writes any result.
///   Where every reader of a stage indexes one of its dimensions with exactly the piece's axis,
///   directly or through other stages, the tile computes just its own range of that dimension.
/// - The tile's points then run in any order that `sequential` allows. Each runs once, and writes
///   once, after all of its own reads.
struct Program {
  Indices counters;  ///< The loops over tiles, the slowest first. Any thread may run any tile.
  std::vector<std::optional<Buffer>> buffers;  ///< For each stage that it needs.
  Statements body;                             ///< The last computes the result.

  /// A tile's range of each of the piece's axes.
  const Box& tile() const { return std::get<Compute>(body.back().op).box; }
};

/// A kernel, with a program for each piece.
struct Schedule {
  /// The node's own, or that with more stages at the end: accumulators that its piece reads in
  /// place of a reduction, and corrections.
  Kernel kernel;
  std::vector<Program> pieces;
  Index scratch_bytes;  ///< For each thread; a multiple of 64.

  /// Whether a tile may hold only part of this axis of a piece.
  bool cuts(size_t piece, size_t axis) const;
  /// How many times a piece's program runs.
  Index tile_count(size_t piece) const;
};
/// Equal kernels share one.
using SharedSchedule = std::shared_ptr<const Schedule>;

std::string to_string(const Schedule& schedule);

}  // namespace insitu::tile
