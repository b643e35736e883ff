#include "support/interruption.h"

#include <cstdint>
#include <ctime>
#include <utility>

namespace insitu {
namespace {

constexpr std::chrono::milliseconds kCheckInterval(50);

thread_local Interruptible* innermost = nullptr;

/// Good to a few milliseconds, and cheap enough to read before each kernel of a call.
std::chrono::steady_clock::time_point coarse_time() {
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  return std::chrono::steady_clock::time_point(std::chrono::seconds(now.tv_sec) +
                                               std::chrono::nanoseconds(now.tv_nsec));
}

}  // namespace

Interruptible::Interruptible(void (*check)())
    : check_(check), outer_(std::exchange(innermost, this)) {}

Interruptible::~Interruptible() { innermost = outer_; }

void allow_interruption() {
  if (innermost == nullptr) return;
  const auto now = coarse_time();
  // The first point only starts the clock, so that short work never pays for a check.
  auto& next = innermost->next_check_;
  const bool is_started = next.time_since_epoch().count() != 0;
  if (is_started && now < next) return;
  next = now + kCheckInterval;
  if (is_started) innermost->check_();
}

void allow_interruption_rarely() {
  thread_local uint8_t trips = 0;
  if (++trips == 0) allow_interruption();
}

}  // namespace insitu
