#pragma once

#include <functional>
#include <map>

#include "schedule/chunks.h"
#include "tile/program.h"

namespace insitu {

/// What each tile needs of a tensor.
struct Need {
  tile::Box window;
  /// Of a stage: the part of the window that a tile computes. Where the windows of successive tiles
  /// overlap along the dimension `slides`, the overlap is moved up and only the rest is fresh.
  tile::Box fresh;
  std::optional<size_t> slides;
  /// A thread that starts in mid-row first runs the stage for this many tiles before its own, to
  /// fill the overlaps.
  int64_t lead = 0;
};
/// One entry for each stage that is needed, and for an operand one for each window of its readers.
using Needs = std::multimap<Source, Need>;

struct NeedOptions {
  /// The axis that rises by one from a tile to the next, or 0 if nothing is to slide. A window can
  /// slide only along its first dimension of which `is_single(extent)` is false.
  Index counter;
  std::function<bool(const Index&)> is_single = [](const Index& extent) { return extent == 1; };
  const Chunking* chunking = nullptr;
  /// Symbols that stand for the extents of tiles which are yet to be chosen. Each is at least 1,
  /// and a lead is given for that least.
  Indices unknowns;
};

/// What tiles read of each operand and local stage.
///
///   out[i] = t[i] + t[i + 1], i in [8k, 8k + 8)   =>   t: origin 8k, extent 9, slides by 8
///
/// A window may be larger than what is read, never smaller.
Needs infer_needs(const Kernel& kernel, const Piece& piece, const tile::Box& tile,
                  const NeedOptions& options);

/// The count of steps of each reduction in the body.
Indices reduced_extents(const Scalar& body);

bool moves_with(const tile::Box& window, const Index& counter);

/// Where a stage's body is a guard with a constant around a box, as padding is: that box. It may
/// pass the stage's far ends.
std::optional<std::vector<tile::Bounds>> find_interior(const Stage& stage);

/// A stage as the piece that fills it, less any padding.
Piece piece_of(const Stage& stage);

}  // namespace insitu
