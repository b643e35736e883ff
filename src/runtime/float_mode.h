#pragma once

#include <cstdint>

namespace insitu {

/// How a thread's arithmetic rounds, flushes and traps: the controls of MXCSR, or FPCR.
struct FloatMode {
  uint64_t bits = 0;

  static FloatMode of_this_thread();
  /// Rounds to nearest and never traps, as generated code assumes.
  static FloatMode standard(bool flush_subnormals = false);
};

/// Puts this thread in a mode, and at its end back in the one that it had.
class ScopedFloatMode {
 public:
  explicit ScopedFloatMode(FloatMode mode);
  ScopedFloatMode(const ScopedFloatMode&) = delete;
  ScopedFloatMode& operator=(const ScopedFloatMode&) = delete;
  ~ScopedFloatMode();

 private:
  FloatMode before_;
};

}  // namespace insitu
