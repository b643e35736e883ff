#pragma once

#include <span>
#include <vector>

#include "session/pinned_file.h"

namespace insitu {

/// The whole contents of each file, in memory that no other process can change.
///
/// If they are large, they go into a temporary file that has no name, provided that there is room
/// for one. A compile can then evict the weights that it has packed, and never holds them twice.
std::vector<Bytes> take_snapshot(std::span<const PinnedFile* const> files);

}  // namespace insitu
