#include "memory/packing_search.h"

#include <algorithm>
#include <numeric>
#include <tuple>

#include "support/interruption.h"

namespace insitu::memory {
namespace {

/// Builds a packing from the bottom up. Time is cut into sections at each start and end.
///
/// Any packing can be pushed down until each item rests on another or on zero, and listed by rising
/// offset. So at the lowest level that is left, and in a section there, either one of the items
/// that can rest at that level does, or none of them does. The search branches on the section with
/// the fewest choices, gives up where what is left of a section cannot fit above its floor,
/// and solves stretches of time that share no item apart.
class LevelSearch {
 public:
  LevelSearch(const std::vector<PackItem>& items, int64_t capacity) : capacity_(capacity) {
    std::vector<int64_t> times;
    for (const PackItem& item : items) times.push_back(item.start);
    std::sort(times.begin(), times.end());
    times.erase(std::unique(times.begin(), times.end()), times.end());
    auto section_at = [&](int64_t time) {
      return static_cast<int>(std::lower_bound(times.begin(), times.end(), time) - times.begin());
    };
    load_.resize(times.size());
    floor_.resize(times.size());
    choices_.resize(times.size());
    blame_.resize(times.size());
    for (const PackItem& item : items) {
      Box box{item.bytes, section_at(item.start), section_at(item.end), item.end - item.start};
      for (int s = box.first; s < box.end; ++s) load_[s] += box.bytes;
      boxes_.push_back(box);
    }
    for (Box& box : boxes_) {
      box.crowding = *std::max_element(load_.begin() + box.first, load_.begin() + box.end);
    }
  }

  enum class Outcome : uint8_t { Found, Impossible, OutOfSteps };

  /// Each `attempt` prefers items in another order.
  Outcome run(int attempt, int64_t steps) {
    steps_ = steps;
    follows_blame_ = attempt / 4 % 2 == 0;
    for (double& blame : blame_) blame *= kBlameKept;
    rank_boxes(attempt);
    std::vector<int> all(boxes_.size());
    std::iota(all.begin(), all.end(), 0);
    std::stable_sort(all.begin(), all.end(),
                     [&](int a, int b) { return boxes_[a].first < boxes_[b].first; });
    if (solve_apart(all)) return Outcome::Found;
    return steps_ < 0 ? Outcome::OutOfSteps : Outcome::Impossible;
  }

  std::vector<int64_t> offsets() const {
    std::vector<int64_t> offsets;
    offsets.reserve(boxes_.size());
    for (const Box& box : boxes_) offsets.push_back(box.rest);
    return offsets;
  }

 private:
  static constexpr double kBlameKept = 0.7;

  struct Box {
    int64_t bytes = 0;
    int first = 0;  ///< Its sections.
    int end = 0;
    int64_t length = 0;
    int64_t crowding = 0;  ///< The most bytes that are alive at once during its life.
    int64_t rest = 0;      ///< The top of the placed boxes under it.
    int64_t barred = -1;   ///< A level at which it has been tried.
    int rank = 0;
  };

  void rank_boxes(int attempt) {
    uint64_t random = 0x9e3779b97f4a7c15 * static_cast<uint64_t>(attempt + 1);
    std::vector<std::tuple<double, double, double, int>> keys;
    for (const Box& box : boxes_) {
      random = random * 6364136223846793005 + 1442695040888963407;
      double noise = attempt < 4 ? 1 : 1 + static_cast<double>(random >> 40) / (1 << 24);
      double length = static_cast<double>(box.length) * noise;
      double area = length * static_cast<double>(box.bytes);
      auto crowding = static_cast<double>(box.crowding);
      int position = static_cast<int>(keys.size());
      switch (attempt % 4) {
        case 0:
          keys.emplace_back(-length, -area, -crowding, position);
          break;
        case 1:
          keys.emplace_back(-crowding, -area, -length, position);
          break;
        case 2:
          keys.emplace_back(-crowding, -length, -area, position);
          break;
        default:
          keys.emplace_back(-area, -length, -crowding, position);
      }
    }
    std::sort(keys.begin(), keys.end());
    for (size_t i = 0; i < keys.size(); ++i)
      boxes_[std::get<3>(keys[i])].rank = static_cast<int>(i);
  }

  void change(int64_t& cell, int64_t value) {
    trail_.emplace_back(&cell, cell);
    cell = value;
  }

  void roll_back(size_t mark) {
    for (; trail_.size() > mark; trail_.pop_back()) *trail_.back().first = trail_.back().second;
  }

  /// `open` holds the boxes that are left, by first section.
  bool solve_apart(const std::vector<int>& open) {
    size_t mark = trail_.size();
    std::vector<std::vector<int>> parts;
    int end = 0;
    for (int box : open) {
      if (boxes_[box].first >= end) parts.emplace_back();
      parts.back().push_back(box);
      end = std::max(end, boxes_[box].end);
    }
    bool solved = parts.size() == 1 ||
                  std::all_of(parts.begin(), parts.end(),
                              [&](const auto& part) { return find_level(part).has_value(); });
    for (const auto& part : parts) solved = solved && solve(part);
    if (!solved) roll_back(mark);
    return solved;
  }

  /// The lowest level at which a box can rest, unless the boxes cannot fit. Fills in `floor_`.
  std::optional<int64_t> find_level(const std::vector<int>& open) {
    int64_t level = INT64_MAX;
    int64_t lowest_top = INT64_MAX;
    int64_t smallest = INT64_MAX;
    int first = boxes_[open[0]].first;
    int end = first;
    for (int index : open) {
      const Box& box = boxes_[index];
      if (box.barred != box.rest) level = std::min(level, box.rest);
      lowest_top = std::min(lowest_top, box.rest + box.bytes);
      smallest = std::min(smallest, box.bytes);
      end = std::max(end, box.end);
    }
    // A box that fits wholly below the level could be dropped there, which has been tried.
    if (level >= lowest_top) return std::nullopt;
    std::fill(floor_.begin() + first, floor_.begin() + end, INT64_MAX);
    for (int index : open) {
      const Box& box = boxes_[index];
      int64_t lowest = box.barred == box.rest ? level + smallest : box.rest;
      for (int s = box.first; s < box.end; ++s) floor_[s] = std::min(floor_[s], lowest);
      steps_ -= 4 + box.end - box.first;
    }
    for (int s = first; s < end; ++s) {
      if (floor_[s] <= capacity_ - load_[s]) continue;
      ++blame_[s];
      return std::nullopt;
    }
    return level;
  }

  /// The boxes that can rest at `level` in the tightest section, best first.
  std::vector<int> find_candidates(const std::vector<int>& open, int64_t level) {
    std::vector<int> ready;
    for (int index : open) {
      const Box& box = boxes_[index];
      if (box.rest != level || box.barred == level) continue;
      ready.push_back(index);
      std::fill(choices_.begin() + box.first, choices_.begin() + box.end, 0);
    }
    for (int index : ready) {
      for (int s = boxes_[index].first; s < boxes_[index].end; ++s) ++choices_[s];
    }
    int tightest = boxes_[ready[0]].first;
    auto key = [&](int s) {
      double branches = choices_[s] + static_cast<int>(level + load_[s] < capacity_);
      return std::pair(follows_blame_ ? branches / (blame_[s] + 1) : branches, -load_[s]);
    };
    for (int index : ready) {
      for (int s = boxes_[index].first; s < boxes_[index].end; ++s) {
        if (key(s) < key(tightest)) tightest = s;
      }
    }
    std::erase_if(ready,
                  [&](int i) { return tightest < boxes_[i].first || boxes_[i].end <= tightest; });
    std::sort(ready.begin(), ready.end(),
              [&](int a, int b) { return boxes_[a].rank < boxes_[b].rank; });
    return ready;
  }

  bool place_and_solve(const std::vector<int>& open, int chosen) {
    size_t mark = trail_.size();
    const Box& placed = boxes_[chosen];
    int64_t top = placed.rest + placed.bytes;
    for (int s = placed.first; s < placed.end; ++s) change(load_[s], load_[s] - placed.bytes);
    std::vector<int> left;
    left.reserve(open.size());
    for (int index : open) {
      if (index == chosen) continue;
      left.push_back(index);
      Box& box = boxes_[index];
      if (box.first < placed.end && placed.first < box.end && box.rest < top) change(box.rest, top);
    }
    if (solve_apart(left)) return true;
    roll_back(mark);
    return false;
  }

  bool solve(const std::vector<int>& open) {
    while (steps_ >= 0) {
      auto level = find_level(open);
      if (!level) return false;
      for (int index : find_candidates(open, *level)) {
        const Box& box = boxes_[index];
        if (box.barred == *level) continue;
        if (place_and_solve(open, index)) return true;
        if (steps_ < 0) return false;
        for (int other : open) {  // What is true of a box is true of its twins.
          Box& twin = boxes_[other];
          if (twin.first == box.first && twin.end == box.end && twin.bytes == box.bytes) {
            change(twin.barred, *level);
          }
        }
      }
    }
    return false;
  }

  int64_t capacity_;
  int64_t steps_ = 0;
  std::vector<Box> boxes_;
  std::vector<int64_t> load_;   ///< By section: the bytes that are not placed yet.
  std::vector<int64_t> floor_;  ///< By section: the lowest offset that any of those can have.
  std::vector<int> choices_;
  std::vector<double> blame_;  ///< By section: how often it has lately been too full.
  bool follows_blame_ = false;
  std::vector<std::pair<int64_t*, int64_t>> trail_;
};

}  // namespace

std::optional<std::vector<int64_t>> search_packing(const std::vector<PackItem>& items,
                                                   int64_t capacity, int64_t steps) {
  LevelSearch search(items, capacity);
  // A search that starts badly seldom recovers, so it restarts often, with slowly growing patience.
  auto patience = static_cast<int64_t>(20 * items.size() * items.size()) + 10'000;
  for (int attempt = 0; steps > 0; ++attempt) {
    allow_interruption();
    auto outcome = search.run(attempt, std::min(steps, patience));
    if (outcome == LevelSearch::Outcome::Found) return search.offsets();
    if (outcome == LevelSearch::Outcome::Impossible) break;
    steps -= patience;
    patience += patience / 16;
  }
  return std::nullopt;
}

}  // namespace insitu::memory
