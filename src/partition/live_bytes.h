#pragma once

#include <functional>
#include <map>
#include <set>
#include <vector>

#include "partition/forecast.h"

namespace insitu {

/// A rough forecast of the working memory at each node of a block, run in the order written. It
/// only guides grouping: the planner owes it nothing.
class LiveBytes {
 public:
  LiveBytes(const Editor& editor, const Block& block,
            const std::function<const Forecast&(const Node&)>& forecast_of);

  double at(size_t step) const { return bytes_[step]; }
  double peak() const { return bytes_[peak_step_]; }
  /// The position of the node that runs at the peak.
  size_t peak_step() const { return peak_step_; }
  /// The temporaries that are alive at the peak.
  ValueIds at_peak() const;
  /// How many steps need more than this.
  size_t steps_above(double bytes) const;
  /// The peak if each step above `goal` had the change that led from `before` to this. That lowers
  /// the steps beside them too, which in equal layers need as much as those that it has lowered.
  double peak_once_repeated(const LiveBytes& before, double goal) const;

 private:
  struct Lifetime {
    size_t first = 0;
    size_t last = 0;
  };
  /// The temporaries that the planner is likely to keep in the largest output, until it is written.
  std::set<ValueId> find_borrowers(const Editor& editor, const Block& block,
                                   const std::function<double(ValueId)>& bytes_of) const;

  std::map<ValueId, Lifetime> lifetimes_;
  std::vector<double> bytes_;
  size_t peak_step_ = 0;
};

}  // namespace insitu
