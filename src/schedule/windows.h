#pragma once

#include <map>

#include "schedule/tile_schedule.h"

namespace insitu {

/// What one tile of a piece reads of each operand and local stage.
///
///   out[i] = t[i] + t[i + 1], i in [8k, 8k + 8)   =>   t: origin 8k, extent 9
///
/// A window may be larger than what is read, never smaller.
std::map<Source, Window> infer_windows(const Kernel& kernel, const Piece& piece,
                                       const Window& tile);

/// The stage's padding, if its body has that form.
std::optional<Border> find_border(const Stage& stage);

}  // namespace insitu
