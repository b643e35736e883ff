#include "check/footprint.h"

#include <algorithm>

namespace insitu::check {
namespace {

constexpr int64_t kMostRunsToList = 1 << 18;

Index extra_length(const Footprint::Dimension& dimension) {
  return dimension.step * (dimension.count - 1);
}

}  // namespace

Footprint::Footprint(Index start, const Index& width, const std::vector<Dimension>& dimensions)
    : start_(std::move(start)), dimensions_{{width, 1}} {
  for (Dimension dimension : dimensions) {
    auto count = dimension.count.as_constant();
    is_empty_ |= count && *count <= 0;
    is_broadcast_ |= count != 1 && dimension.step == 0;
    if (count == 1 || dimension.step == 0) continue;
    if (!provably_nonnegative(dimension.step) && provably_at_most(dimension.step, 0)) {
      start_ = start_ + extra_length(dimension);
      dimension.step = -dimension.step;
    }
    dimensions_.push_back(std::move(dimension));
  }
  join_dimensions();
  length_ = 1;
  for (const Dimension& dimension : dimensions_) {
    is_rising_ &= provably_nonnegative(dimension.step);
    length_ = length_ + extra_length(dimension);
  }
}

void Footprint::join_dimensions() {
  for (size_t inner = 0; inner < dimensions_.size();) {
    Index next_step = dimensions_[inner].step * dimensions_[inner].count;
    size_t outer = 1;
    while (outer < dimensions_.size() && (outer == inner || dimensions_[outer].step != next_step)) {
      ++outer;
    }
    if (outer == dimensions_.size()) {
      ++inner;
      continue;
    }
    dimensions_[inner].count = dimensions_[inner].count * dimensions_[outer].count;
    dimensions_.erase(dimensions_.begin() + static_cast<ptrdiff_t>(outer));
    inner = 0;
  }
}

std::optional<Footprint> Footprint::of_address(const Index& address, int64_t width) {
  Indices axes;
  collect_axes(address, axes);
  auto linear = as_affine(address, axes);
  if (!linear) return std::nullopt;
  std::vector<Dimension> dimensions;
  for (size_t i = 0; i < axes.size(); ++i) {
    dimensions.push_back({axes[i].extent(), linear->strides[i]});
  }
  return Footprint(linear->offset, width, dimensions);
}

/// Modulo `period`, each is an interval, and the two don't meet.
bool Footprint::interleaves(const Footprint& other, const Index& period,
                            const SizeFacts& facts) const {
  auto residue_length = [&](const Footprint& footprint) {
    Index length = footprint.dimensions_[0].count;
    for (size_t d = 1; d < footprint.dimensions_.size(); ++d) {
      const Dimension& dimension = footprint.dimensions_[d];
      if (dimension.step == period || exact_div(dimension.step, period)) continue;
      length = length + extra_length(dimension);
    }
    return length;
  };
  auto clears = [&](const Index& first, const Index& shift, const Index& second) {
    return facts.at_most(first, shift) && facts.at_most(shift + second, period);
  };
  Index mine = residue_length(*this);
  Index theirs = residue_length(other);
  Index distance = other.start_ - start_;
  return clears(mine, distance, theirs) || clears(theirs, -distance, mine) ||
         clears(mine, mod(distance, period), theirs) ||
         clears(theirs, mod(-distance, period), mine);
}

/// Where each run starts, from `start_`, in order.
std::optional<std::vector<int64_t>> Footprint::list_runs() const {
  if (!dimensions_[0].count.is_constant()) return std::nullopt;
  std::vector<int64_t> starts{0};
  for (size_t d = 1; d < dimensions_.size(); ++d) {
    auto count = dimensions_[d].count.as_constant();
    auto step = dimensions_[d].step.as_constant();
    if (!count || !step || *count > kMostRunsToList / std::ssize(starts)) return std::nullopt;
    size_t known = starts.size();
    for (int64_t k = 1; k < *count; ++k) {
      for (size_t i = 0; i < known; ++i) starts.push_back(starts[i] + k * *step);
    }
  }
  std::sort(starts.begin(), starts.end());
  return starts;
}

bool Footprint::is_apart_from(const Footprint& other, const SizeFacts& facts) const {
  if (is_empty_ || other.is_empty_) return true;
  Index distance = other.start_ - start_;
  if (!is_rising_ || !other.is_rising_ || distance == 0) return false;
  for (const Footprint* footprint : {this, &other}) {
    for (size_t d = 1; d < footprint->dimensions_.size(); ++d) {
      if (interleaves(other, footprint->dimensions_[d].step, facts)) return true;
    }
  }
  if (facts.at_most(length_, distance) || facts.at_most(other.length_, -distance)) return true;
  auto mine = distance.is_constant() ? list_runs() : std::nullopt;
  auto theirs = mine ? other.list_runs() : std::nullopt;
  if (!mine || !theirs) return false;
  return std::none_of(theirs->begin(), theirs->end(), [&](int64_t start) {
    start += distance.constant_term();
    auto run =
        std::upper_bound(mine->begin(), mine->end(), start - dimensions_[0].count.constant_term());
    return run != mine->end() && *run < start + other.dimensions_[0].count.constant_term();
  });
}

bool Footprint::has_no_repeats(const SizeFacts& facts) const {
  if (is_empty_) return true;
  if (is_broadcast_ || !is_rising_) return false;
  // A dimension that steps over all the others cannot cause a repeat, and can be left out.
  std::vector<Dimension> left(dimensions_.begin() + 1, dimensions_.end());
  Index length = length_;
  for (size_t d = 0; d < left.size();) {
    Index others = length - extra_length(left[d]);
    if (facts.at_most(others, left[d].step)) {
      length = others;
      left.erase(left.begin() + static_cast<ptrdiff_t>(d));
      d = 0;
    } else {
      ++d;
    }
  }
  return left.empty();
}

bool Footprint::lies_within(const Index& bytes, const SizeFacts& facts) const {
  return is_empty_ ||
         (is_rising_ && facts.at_most(0, start_) && facts.at_most(start_ + length_, bytes));
}

bool Footprint::tiles_with(const Footprint& other, std::vector<Dimension> grid,
                           const SizeFacts& facts) const {
  if (!is_rising_ || !other.is_rising_) return false;
  auto is_a_cell = [&](const Index& width, const std::vector<Dimension>& dimensions) {
    return Footprint(0, width, dimensions).has_no_repeats(facts);
  };
  for (const Footprint* low : {this, &other}) {
    for (const Footprint* high : {this, &other}) {
      Index end = high->start_ + high->length_;
      auto holds = [&](const Footprint& part) {
        return facts.at_most(low->start_, part.start_) &&
               facts.at_most(part.start_ + part.length_, end);
      };
      if (holds(*this) && holds(other) && is_a_cell(end - low->start_, grid)) return true;
    }
  }
  if (start_ != other.start_ ||
      !std::equal(dimensions_.begin() + 1, dimensions_.end(), other.dimensions_.begin() + 1,
                  other.dimensions_.end())) {
    return false;
  }
  grid.insert(grid.end(), dimensions_.begin() + 1, dimensions_.end());
  const Index& mine = dimensions_[0].count;
  const Index& theirs = other.dimensions_[0].count;
  return (facts.at_most(mine, theirs) && is_a_cell(theirs, grid)) ||
         (facts.at_most(theirs, mine) && is_a_cell(mine, grid));
}

}  // namespace insitu::check
