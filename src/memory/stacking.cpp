#include "memory/stacking.h"

#include <algorithm>
#include <numeric>
#include <set>

namespace insitu::memory {
namespace {

constexpr double kTypicalSlack = 1.01;
constexpr double kGoodEnough = 1.02;
constexpr int64_t kStepsAtOtherSizes = 2'000'000;

double stacked_height(const Stacking& stacking, const std::vector<PackItem>& items) {
  std::vector<int64_t> ends;
  int64_t height = 1;
  for (size_t position = 0; position < items.size(); ++position) {
    int64_t offset = 0;
    for (size_t lower : stacking.below[position]) offset = std::max(offset, ends[lower]);
    ends.push_back(offset + items[stacking.rising[position]].bytes);
    height = std::max(height, ends.back());
  }
  return static_cast<double>(height);
}

}  // namespace

Stacking stacking_of(const std::vector<PackItem>& items, const std::vector<int64_t>& offsets,
                     const std::vector<PackOverlap>& overlaps) {
  Stacking stacking{std::vector<size_t>(items.size())};
  std::iota(stacking.rising.begin(), stacking.rising.end(), 0);
  std::stable_sort(stacking.rising.begin(), stacking.rising.end(),
                   [&](size_t a, size_t b) { return offsets[a] < offsets[b]; });
  for (const PackOverlap& each : overlaps) {
    int64_t distance = offsets[each.upper] - offsets[each.lower];
    if (distance > 0 && distance < items[each.lower].bytes) stacking.overlaps.push_back(each);
  }
  std::vector<PackItem> sorted;
  sorted.reserve(items.size());
  for (size_t item : stacking.rising) sorted.push_back(items[item]);
  stacking.below.resize(items.size());
  auto link = [&](size_t lower, size_t upper) {
    if (offsets[stacking.rising[lower]] + sorted[lower].bytes <= offsets[stacking.rising[upper]])
      stacking.below[upper].push_back(lower);
  };
  const int reach = stacking.overlaps.empty() ? 1 : 2;
  std::set<size_t> live;
  sweep_items(sorted, [&](size_t position, bool starts) {
    live.erase(position);
    if (!starts) return;
    auto lower = live.insert(position).first;
    auto upper = std::next(lower);
    for (int i = 0; i < reach; ++i) {
      if (lower != live.begin()) link(*--lower, position);
      if (upper != live.end()) link(position, *upper++);
    }
  });
  return stacking;
}

Stacking choose_stacking(const std::vector<std::vector<PackItem>>& problems) {
  const std::vector<PackItem>& typical = problems[0];
  Stacking best = stacking_of(typical, pack(typical).offsets);
  if (problems.size() == 1 || typical.empty()) return best;
  auto worst_waste = [&](const Stacking& stacking) {
    double worst = 1;
    for (const auto& items : problems) {
      worst =
          std::max(worst, stacked_height(stacking, items) / static_cast<double>(peak_of(items)));
    }
    return worst;
  };
  double allowed = stacked_height(best, typical) * kTypicalSlack;
  double least_waste = worst_waste(best);
  for (size_t i = 1; i < problems.size() && least_waste > kGoodEnough; ++i) {
    Packing packing = pack(problems[i], {.search_steps = kStepsAtOtherSizes});
    Stacking rival = stacking_of(problems[i], packing.offsets);
    if (stacked_height(rival, typical) > allowed) continue;
    if (double waste = worst_waste(rival); waste < least_waste) {
      least_waste = waste;
      best = std::move(rival);
    }
  }
  return best;
}

}  // namespace insitu::memory
