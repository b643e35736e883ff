#pragma once

#include "loops/expression.h"

namespace insitu::loops {

/// Fetches a window of an operand into the private cache, in equal shares that a leaf's register
/// tiles take in turn. It fetches nothing unless the window is one run of bytes, or short runs that
/// are evenly spaced.
class WindowPrefetcher {
 public:
  WindowPrefetcher(TaskScope& scope, const tile::Prefetch& wanted, const Index& shares);

  void fetch_share();

 private:
  Frame& frame_;
  Register base_;
  Register next_;  ///< A variable: the offset of the next run.
  Register last_;
  Register stride_;
  Register runs_in_share_;
  int64_t lines_in_run_ = 0;
};

}  // namespace insitu::loops
