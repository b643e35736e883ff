#pragma once

#include <atomic>
#include <cstdint>

#include "runtime/builtin.h"

namespace insitu {

/// Starts the random numbers of every model in the process again, as a function of `seed`.
/// Until then each call takes a seed from the system, so children of `fork` differ too.
void set_seed(uint64_t seed);

/// The calls that one model has made since it was loaded, or since the last `set_seed`.
class RandomSequence {
 public:
  /// The state for one more call.
  RandomState next();

 private:
  /// The count of `set_seed`s so far in the high bits, and of calls since the last in the low.
  std::atomic<uint64_t> position_ = 0;
};

}  // namespace insitu
