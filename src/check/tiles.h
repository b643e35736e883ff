#pragma once

#include <optional>
#include <string>

#include "tile/program.h"

namespace insitu {

/// Tries to prove, for every size, that a schedule's programs compute its kernel:
///
/// - the tiles cover each of a piece's points once, and the chunks each step of a reduction, so
///   tiles that run together write apart;
/// - each leaf stays among its kernel's points, and each buffer within the thread's scratch;
/// - each leaf's lanes, register tile and instruction give the values that its kernel defines;
/// - each read of scratch finds the element that it means, whichever tile the thread ran before;
/// - the promises that tile/program.h makes to in-place writes are kept.
///
/// Gives the first claim that it cannot prove. That a kernel's loads stay within their tensors at
/// the kernel's own points is taken as given. It shares no analysis with the scheduler.
std::optional<std::string> find_tile_fault(const tile::Schedule& schedule);

/// A schedule's kernel, with those past its first `stages` put back where they are read.
Kernel without_accumulators(Kernel kernel, size_t stages);

}  // namespace insitu
