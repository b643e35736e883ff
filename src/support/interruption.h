#pragma once

#include <chrono>

namespace insitu {

/// While one lives, long work on its thread calls `check` now and then. `check` throws to stop it.
class Interruptible {
 public:
  explicit Interruptible(void (*check)());
  Interruptible(const Interruptible&) = delete;
  Interruptible& operator=(const Interruptible&) = delete;
  ~Interruptible();

 private:
  friend void allow_interruption();

  void (*check_)();
  Interruptible* outer_;
  std::chrono::steady_clock::time_point next_check_;
};

/// A point at which the work may be stopped. Call it at least every few milliseconds.
void allow_interruption();
/// The same, for loops whose trips are too short to read a clock in each.
void allow_interruption_rarely();

}  // namespace insitu
