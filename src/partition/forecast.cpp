#include "partition/forecast.h"

#include "memory/own_reads.h"
#include "schedule/tiling.h"
#include "support/parallel.h"

namespace insitu {

std::vector<const Forecast*> Forecaster::of_all(std::span<const Node> nodes) {
  std::vector<const Forecast*> entries;
  std::vector<std::pair<Node, Forecast*>> unknown;
  for (const Node& node : nodes) {
    Node closed{.op = editor_.closed(node), .operands = node.operands, .results = node.results};
    auto [entry, fresh] = known_.try_emplace(identity_of(*closed.kernel()));
    if (fresh) unknown.emplace_back(std::move(closed), &entry->second);
    entries.push_back(&entry->second);
  }
  in_parallel(unknown.size(), 1, [&](size_t i) { *unknown[i].second = make(unknown[i].first); });
  return entries;
}

Forecast Forecaster::make(const Node& closed) const {
  const Kernel& kernel = *closed.kernel();
  // A kernel of several pieces never joins another, so its tiles are not worth a search.
  Tiling tiling;
  if (kernel.is_plain()) {
    tiling = choose_tiling(kernel, kernel.pieces[0], target_,
                           [&](const Index& size) { return editor_.typical(size); });
  }
  auto cuts = [&](size_t piece, size_t axis) {
    return !kernel.is_plain() ||
           (tiling.tile[axis] &&
            !provably_at_most(kernel.pieces[piece].axes[axis].extent(), *tiling.tile[axis]));
  };
  return {tiling.cycles,
          tiling.scratch_bytes * static_cast<double>(target_.threads),
          tiling.waves,
          tiling.followed,
          memory::overwritable_operands(editor_.graph(), closed, cuts, facts_),
          tiling.chunking && tiling.chunking->maximum};
}

}  // namespace insitu
