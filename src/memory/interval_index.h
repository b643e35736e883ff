#pragma once

#include <bit>
#include <cstdint>
#include <set>
#include <tuple>

#include "memory/timeline.h"

namespace insitu::memory {

/// Finds the intervals that meet another. They are kept by the logarithm of their length and then
/// by their start, so a query looks at few that it does not report.
class IntervalIndex {
 public:
  void insert(const Interval& when, ValueId value) {
    entries_.insert(entry(when, value));
    classes_ |= uint32_t{1} << class_of(when);
  }
  void erase(const Interval& when, ValueId value) { entries_.erase(entry(when, value)); }

  /// Appends the values of the intervals that meet `when`. Returns false if it gave up, after
  /// looking at `most` entries.
  bool find(const Interval& when, size_t most, ValueIds& found) const {
    for (uint32_t rest = classes_; rest != 0; rest &= rest - 1) {
      int size_class = std::countr_zero(rest);
      Time earliest = when.first - (Time{1} << size_class) + 1;
      for (auto it = entries_.lower_bound({size_class, earliest, 0, {}});
           it != entries_.end() && std::get<0>(*it) == size_class && std::get<1>(*it) <= when.last;
           ++it) {
        if (most-- == 0) return false;
        if (std::get<2>(*it) >= when.first) found.push_back(std::get<3>(*it));
      }
    }
    return true;
  }

 private:
  using Entry = std::tuple<int, Time, Time, ValueId>;

  static int class_of(const Interval& when) {
    return static_cast<int>(std::bit_width(static_cast<uint32_t>(when.last - when.first)));
  }
  static Entry entry(const Interval& when, ValueId value) {
    return {class_of(when), when.first, when.last, value};
  }

  std::set<Entry> entries_;
  uint32_t classes_ = 0;
};

}  // namespace insitu::memory
