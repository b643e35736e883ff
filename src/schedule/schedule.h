#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "kernel/kernel.h"
#include "schedule/target.h"

namespace insitu {

struct TileSchedule;

/// How a piece's points are cut into tiles. In-place writes may rely on this much and no more:
///
/// - A piece ends before the next one starts. Its tiles run in any order, and at the same time.
/// - A tile first computes what it needs of the local stages, and only then writes any result.
///   Where every reader of a stage indexes one of its dimensions with exactly the piece's axis,
///   directly or through other stages, the tile computes just its own range of that dimension.
/// - The tile's points then run in any order that `sequential` allows. Each runs once, and writes
///   once, after all of its own reads.
struct PieceSchedule {
  /// For each axis, a tile's extent, or nothing if each tile spans the axis.
  std::vector<std::optional<Index>> tile;
  /// What happens within a tile, which concerns lowering alone.
  std::shared_ptr<const TileSchedule> inner;
};

struct Schedule {
  std::vector<PieceSchedule> pieces;
  Index scratch_bytes;  ///< For each thread; a multiple of 64.
};

/// Gives a size's value with every symbol at its typical one.
using Estimator = std::function<int64_t(const Index&)>;

/// Chooses tiles from the shapes and the target. Code is right for operands of any strides, and
/// fastest where the last dimension is contiguous.
Schedule choose_schedule(const Kernel& kernel, const Target& target, const Estimator& estimate);

}  // namespace insitu
