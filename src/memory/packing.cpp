#include "memory/packing.h"

#include <algorithm>
#include <functional>
#include <map>
#include <numeric>
#include <random>
#include <set>

#include "memory/packing_search.h"

namespace insitu::memory {
namespace {

using Items = std::vector<PackItem>;
using Offsets = std::vector<int64_t>;

/// Beyond these, only the methods whose time is near-linear run.
constexpr size_t kMostPairs = 2'000'000;
constexpr size_t kMostItemsToSearch = 4'000;

int64_t height_of(const Items& items, const Offsets& offsets) {
  int64_t height = 0;
  for (size_t i = 0; i < items.size(); ++i) height = std::max(height, offsets[i] + items[i].bytes);
  return height;
}

/// A best-fit allocator, run through the program once.
Offsets allocate_in_time_order(const Items& items) {
  Offsets offsets(items.size());
  std::map<int64_t, int64_t> gaps;  // Offset to size.
  std::set<std::pair<int64_t, int64_t>> by_size;
  auto add_gap = [&](int64_t offset, int64_t bytes) {
    if (bytes == 0) return;
    gaps[offset] = bytes;
    by_size.emplace(bytes, offset);
  };
  auto take_gap = [&](int64_t offset) {
    int64_t bytes = gaps.extract(offset).mapped();
    by_size.erase({bytes, offset});
    return bytes;
  };
  add_gap(0, INT64_MAX);
  sweep_items(items, [&](size_t item, bool starts) {
    int64_t bytes = items[item].bytes;
    if (starts) {
      offsets[item] = by_size.lower_bound({bytes, 0})->second;
      add_gap(offsets[item] + bytes, take_gap(offsets[item]) - bytes);
      return;
    }
    int64_t offset = offsets[item];
    if (gaps.contains(offset + bytes)) bytes += take_gap(offset + bytes);
    if (auto above = gaps.lower_bound(offset); above != gaps.begin()) {
      if (auto [start, size] = *std::prev(above); start + size == offset) {
        offset = start;
        bytes += take_gap(start);
      }
    }
    add_gap(offset, bytes);
  });
  return offsets;
}

using Neighbours = std::vector<std::vector<uint32_t>>;
/// By the lower and the upper item of each overlap.
using Distances = std::map<std::pair<size_t, size_t>, int64_t>;

std::optional<Neighbours> find_neighbours(const Items& items) {
  size_t pairs = 0;
  size_t count = 0;
  sweep_items(items, [&](size_t, bool starts) { starts ? pairs += count++ : count--; });
  if (pairs > kMostPairs) return std::nullopt;
  Neighbours neighbours(items.size());
  std::set<uint32_t> live;
  sweep_items(items, [&](size_t item, bool starts) {
    live.erase(item);
    if (!starts) return;
    for (uint32_t other : live) {
      neighbours[item].push_back(other);
      neighbours[other].push_back(item);
    }
    live.insert(item);
  });
  return neighbours;
}

/// Puts each item, in the given order, at the lowest offset that is free.
Offsets fit_in_order(const Items& items, const Neighbours& neighbours,
                     const std::vector<size_t>& order, const Distances& distances = {}) {
  auto distance = [&](size_t lower, size_t upper) {
    auto found = distances.find({lower, upper});
    return found != distances.end() ? found->second : items[lower].bytes;
  };
  Offsets offsets(items.size(), -1);
  std::vector<std::pair<int64_t, int64_t>> barred;  // The item may not start between these.
  for (size_t item : order) {
    barred.clear();
    for (uint32_t other : neighbours[item]) {
      if (int64_t at = offsets[other]; at >= 0)
        barred.emplace_back(at - distance(item, other), at + distance(other, item));
    }
    std::sort(barred.begin(), barred.end());
    int64_t offset = 0;
    for (auto [low, high] : barred) {
      if (offset <= low) break;
      offset = std::max(offset, high);
    }
    offsets[item] = offset;
  }
  return offsets;
}

std::vector<std::vector<size_t>> greedy_orders(const Items& items) {
  using Key = std::pair<double, double> (*)(double bytes, double length);
  const Key keys[] = {
      [](double bytes, double length) { return std::pair(bytes, length); },
      [](double bytes, double) { return std::pair(bytes, 0.0); },
      [](double bytes, double length) { return std::pair(length, bytes); },
      [](double bytes, double length) { return std::pair(bytes * length, bytes); },
  };
  std::vector<std::vector<size_t>> orders;
  for (Key key : keys) {
    auto& order = orders.emplace_back(items.size());
    std::iota(order.begin(), order.end(), 0);
    auto key_of = [&](size_t i) {
      return key(static_cast<double>(items[i].bytes),
                 static_cast<double>(items[i].end - items[i].start));
    };
    std::stable_sort(order.begin(), order.end(),
                     [&](size_t a, size_t b) { return key_of(a) > key_of(b); });
  }
  return orders;
}

}  // namespace

void sweep_items(const Items& items, const std::function<void(size_t, bool)>& visitor) {
  std::vector<std::tuple<int64_t, bool, size_t>> events;
  for (size_t i = 0; i < items.size(); ++i) {
    events.emplace_back(items[i].start, true, i);
    events.emplace_back(items[i].end, false, i);
  }
  std::sort(events.begin(), events.end());
  for (const auto& [time, starts, item] : events) visitor(item, starts);
}

int64_t peak_of(const Items& items) {
  int64_t live = 0;
  int64_t peak = 0;
  sweep_items(items, [&](size_t item, bool starts) {
    live += starts ? items[item].bytes : -items[item].bytes;
    peak = std::max(peak, live);
  });
  return peak;
}

Packing pack(const Items& items, const PackOptions& options) {
  Packing best{.bytes = INT64_MAX, .bound = peak_of(items)};
  int64_t goal = std::max(options.goal.value_or(0), best.bound);
  auto consider = [&](Offsets offsets) {
    if (int64_t height = height_of(items, offsets); height < best.bytes) {
      best.bytes = height;
      best.offsets = std::move(offsets);
    }
  };
  if (auto neighbours = find_neighbours(items)) {
    for (const auto& order : greedy_orders(items)) {
      if (best.bytes > goal) consider(fit_in_order(items, *neighbours, order));
    }
  }
  if (best.bytes > goal) consider(allocate_in_time_order(items));
  if (items.size() > kMostItemsToSearch) return best;

  // The goal gets half of the budget. If it is missed, the rest goes to bisecting the gap.
  constexpr int kRounds = 4;
  int64_t missed = goal;
  for (int round = 0; round <= kRounds && best.bytes > goal; ++round) {
    int64_t capacity = round == 0 ? goal : missed + (best.bytes - missed) / 3;
    int64_t steps = options.search_steps / (round == 0 ? 2 : 2 * kRounds);
    if (auto offsets = search_packing(items, capacity, steps)) {
      consider(std::move(*offsets));
    } else {
      missed = capacity;
    }
  }
  return best;
}

std::optional<Packing> pack_overlapping(const Items& items,
                                        const std::vector<PackOverlap>& overlaps, int64_t goal) {
  constexpr size_t kPlacementsToTry = 200'000;
  const auto neighbours =
      items.size() <= kMostItemsToSearch ? find_neighbours(items) : std::nullopt;
  if (!neighbours) return std::nullopt;
  Distances distances;
  for (const PackOverlap& each : overlaps) distances[{each.lower, each.upper}] = each.distance;
  size_t placements = items.size();
  for (const auto& list : *neighbours) placements += list.size() / 8;

  Packing best{.bytes = INT64_MAX, .bound = goal};
  std::minstd_rand random;  // NOLINT(cert-msc32-c,cert-msc51-cpp): builds are reproducible.
  const std::vector<std::vector<size_t>> starts = greedy_orders(items);
  for (std::vector<size_t> order : starts) {
    for (size_t work = 0; work < kPlacementsToTry / starts.size() && best.bytes > goal;
         work += placements) {
      Offsets offsets = fit_in_order(items, *neighbours, order, distances);
      const int64_t height = height_of(items, offsets);
      if (height < best.bytes) best = {offsets, height, goal};
      // Each item that sticks out goes earlier next time, as in squeaky wheel optimisation.
      for (auto item = order.begin() + 1; item != order.end(); ++item) {
        if (offsets[*item] + items[*item].bytes <= (goal + best.bytes - 1) / 2) continue;
        const auto earlier = static_cast<ptrdiff_t>(random()) % (item - order.begin());
        std::rotate(order.begin() + earlier, item, item + 1);
      }
    }
  }
  return best;
}

}  // namespace insitu::memory
