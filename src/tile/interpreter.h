#pragma once

#include <functional>
#include <vector>

#include "kernel/interpreter.h"
#include "tile/program.h"

namespace insitu::tile {

/// Given a count of tiles, the tiles that each thread runs, in its order.
using Dealer = std::function<std::vector<std::vector<int64_t>>(int64_t tiles)>;

/// Runs a schedule statement by statement, through real scratch that starts as NaN. So a wrong
/// result can be placed above the tile programs, in them, or in lowering.
///
/// Throws InternalError if an access leaves its window or the scratch, or unless each of a piece's
/// points runs exactly once.
Tensor interpret(const Schedule& schedule, const std::vector<Tensor>& operands,
                 const SizeValues& sizes, const Dealer& deal);

}  // namespace insitu::tile
