#include "schedule/print.h"

#include <fmt/core.h>

#include "schedule/tile_schedule.h"

namespace insitu {
namespace {

std::string spell_window(const Window& window) {
  Indices extents;
  for (const Range& range : window) extents.push_back(range.extent);
  return to_string(extents);
}

std::string spell_positions(const std::vector<size_t>& positions) {
  Indices list;
  for (size_t position : positions) list.emplace_back(static_cast<int64_t>(position));
  return to_string(list);
}

std::string spell_nest(const NestSchedule& nest) {
  if (nest.lanes == 1) return "scalar";
  std::string text =
      fmt::format("{} x {} vectors of {} along {}", nest.row_count, nest.vectors, nest.lanes,
                  nest.columns.empty() ? "the reduction" : spell_positions(nest.columns));
  if (!nest.rows.empty()) text += ", rows " + spell_positions(nest.rows);
  if (!nest.unrolled.empty()) text += ", unrolled " + spell_positions(nest.unrolled);
  return nest.prefetch ? text + ", prefetch" : text;
}

}  // namespace

std::vector<std::string> describe(const PieceSchedule& schedule) {
  const TileSchedule& tile = *schedule.inner;
  std::vector<std::string> lines;
  for (size_t i = 0; i < tile.stages.size(); ++i) {
    const std::optional<StageSchedule>& stage = tile.stages[i];
    if (!stage) continue;
    const char* kept = stage->persists ? ", kept" : "";
    lines.push_back(fmt::format("local{}: window {}{}, {}", i, spell_window(stage->window),
                                stage->slides ? ", slides" : kept, spell_nest(stage->nest)));
  }
  Index count = 1;
  for (const Index& counter : tile.counters) count = count * (counter == 0 ? 1 : counter.extent());
  lines.push_back(fmt::format("tile {} of {}, {}", spell_window(tile.window), to_string(count),
                              spell_nest(tile.nest)));
  return lines;
}

}  // namespace insitu
