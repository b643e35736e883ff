#pragma once

#include <functional>
#include <map>

#include "schedule/tile_schedule.h"

namespace insitu {

/// One entry for each stage that is needed, and for an operand one for each window of its readers.
using Needs = std::multimap<Source, Need>;

/// What tiles read of each operand and local stage.
///
///   out[i] = t[i] + t[i + 1], i in [8k, 8k + 8)   =>   t: origin 8k, extent 9, slides by 8
///
/// A window may be larger than what is read, never smaller. `counter` is the axis that rises by
/// one from a tile to the next, or 0. A window can slide only along its first dimension of which
/// `is_single(extent)` is false.
Needs infer_needs(const Kernel& kernel, const Piece& piece, const Window& tile,
                  const Index& counter, const std::function<bool(const Index&)>& is_single);

/// The stage's padding, if its body has that form.
std::optional<Border> find_border(const Stage& stage);

}  // namespace insitu
