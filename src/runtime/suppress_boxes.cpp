#include "runtime/suppress_boxes.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstring>

#include "runtime/sort_keys.h"
#include "runtime/thread_pool.h"

namespace insitu {
namespace {

using Corners = std::array<float, 4>;

/// Operands need not be aligned.
template <typename T>
T read_element(const void* tensor, int64_t position) {
  T element;
  std::memcpy(&element, static_cast<const std::byte*>(tensor) + position * sizeof(T), sizeof(T));
  return element;
}

float area_of(const Corners& box) { return (box[2] - box[0]) * (box[3] - box[1]); }

/// Some of the boxes that stay, a coordinate to a vector, so that one test covers several.
class KeptBoxes {
 public:
  explicit KeptBoxes(float overlap_limit)
      : overlap_limit_(std::max(overlap_limit, 0.0F)) {}  // NOLINT(*-member-init)

  bool is_full() const { return count_ == kLanes * groups_.size(); }
  void clear() { count_ = 0; }

  void add(const Corners& box) {
    Group& group = groups_[count_ / kLanes];
    const size_t lane = count_++ % kLanes;
    if (lane == 0) group = Group();  // An empty box hides nothing.
    for (size_t i = 0; i < box.size(); ++i) group.corners[i][lane] = box[i];
    group.area[lane] = area_of(box);
  }

  /// Whether the intersection over the union, with any of these, is over the limit.
  bool hide(const Corners box) const {
    const float area = area_of(box);
    const auto shared_length = [&](const Group& group, size_t axis) {
      const Lanes low = group.corners[axis];
      const Lanes high = group.corners[axis + 2];
      const Lanes length =
          (box[axis + 2] < high ? box[axis + 2] : high) - (low < box[axis] ? box[axis] : low);
      return length > 0 ? length : 0;
    };
    const size_t groups = (count_ + kLanes - 1) / kLanes;
    for (size_t first = 0; first < groups; first += kGroupsInTest) {
      Lanes most = {};
      for (size_t i = first; i < std::min(first + kGroupsInTest, groups); ++i) {
        const Lanes shared = shared_length(groups_[i], 0) * shared_length(groups_[i], 1);
        const Lanes overlap = shared / (groups_[i].area + area - shared);
        most = overlap > most ? overlap : most;
      }
      const auto halves = std::bit_cast<std::array<uint64_t, 2>>(most > overlap_limit_);
      if ((halves[0] | halves[1]) != 0) return true;
    }
    return false;
  }

 private:
  static constexpr size_t kLanes = 4;
  static constexpr size_t kGroupsInTest = 8;
  using Lanes = float __attribute__((vector_size(kLanes * sizeof(float))));
  struct Group {
    std::array<Lanes, 4> corners;
    Lanes area;
  };

  std::array<Group, 256> groups_;
  size_t count_ = 0;
  float overlap_limit_;
};

/// One class of one image.
struct Contest {
  const std::byte* boxes;
  const std::byte* scores;
  int64_t count;
  int64_t most;
  float overlap_limit;
  float score_limit;
};

/// `first` holds the candidates, and is then thinned where it is. Gives the end of those that stay.
uint64_t* thin_out(const Contest contest, uint64_t* const first) {
  const SortKeys<uint32_t> keys(DType::F32, true);
  uint64_t* last = first;
  for (int64_t box = 0; box < contest.count; ++box) {
    const auto score = read_element<float>(contest.scores, box);
    *last = entry_of(keys(std::bit_cast<uint32_t>(score)), box);
    last += static_cast<int64_t>(score > contest.score_limit);
  }
  const auto corners = [&](uint64_t entry) {
    return read_element<Corners>(contest.boxes, position_of(entry));
  };
  KeptBoxes recent(contest.overlap_limit);
  uint64_t* kept = first;
  uint64_t* sorted = first;
  for (uint64_t* next = first; next != last && kept - first < contest.most; ++next) {
    if (next ==
        sorted) {  // Most candidates are never reached, so the sorted part grows by doubling.
      sorted += std::min(last - next, 2 * std::min(contest.most, contest.count) + (next - first));
      sort_part(next, next, sorted, last);
    }
    const Corners box = corners(*next);
    if (recent.hide(box)) continue;
    *kept++ = position_of(*next);
    recent.add(box);
    if (!recent.is_full()) continue;
    // These boxes deal with all the rest now, which makes room for others.
    const auto is_hidden = [&](uint64_t entry) { return recent.hide(corners(entry)); };
    last = std::remove_if(next + 1, last, is_hidden);
    sorted = next + 1;
    recent.clear();
  }
  return kept;
}

}  // namespace

void suppress_boxes(const int64_t* parameters, void* const* tensors, int64_t threads) {
  const int64_t classes = parameters[1];
  const int64_t count = parameters[2];
  for_each_row(threads, parameters[0] * classes, count, [&](int64_t row) {
    const Contest contest{
        .boxes =
            static_cast<const std::byte*>(tensors[0]) + row / classes * count * sizeof(Corners),
        .scores = static_cast<const std::byte*>(tensors[1]) + row * count * sizeof(float),
        .count = count,
        .most = read_element<int64_t>(tensors[2], 0),
        .overlap_limit = read_element<float>(tensors[3], 0),
        .score_limit = read_element<float>(tensors[4], 0)};
    uint64_t* const first = static_cast<uint64_t*>(tensors[5]) + row * count;
    std::fill(thin_out(contest, first), first + count, ~uint64_t{0});
  });
}

}  // namespace insitu
