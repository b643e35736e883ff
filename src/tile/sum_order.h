#pragma once

#include <map>

#include "tile/program.h"

namespace insitu::tile {

/// All that a schedule decides about how the floats of one stage or piece are reduced.
struct SumOrder {
  /// Each is zero unless the lanes run along the reduction, which interleaves its terms.
  size_t reduced_columns = 0;
  int64_t lanes = 0;
  int64_t vectors = 0;
  int64_t fields = 1;  ///< The products that one instruction adds before it rounds.
  int64_t chunk = 0;   ///< The steps of a chunk, if the reduction is cut into those.
  size_t chunked_axis = 0;

  bool operator==(const SumOrder&) const = default;
};

SumOrder sum_order(const LoopNest& nest);

/// The order of each stage of a one-piece schedule that reduces floats, and of its piece if that
/// does. Schedules that agree here give the same bits, whatever their tiles and register tiles.
std::map<Source, SumOrder> sum_orders(const Schedule& schedule);

}  // namespace insitu::tile
