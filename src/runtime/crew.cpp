#include "runtime/crew.h"

#include <algorithm>
#include <atomic>
#include <bitset>
#include <memory>
#include <mutex>

namespace insitu {
namespace {

/// A caller that has just left is most likely about to call again. A worker that took its core
/// meanwhile would then lose it in the middle of a tile, and hold up its whole launch.
constexpr auto kTimeBetweenCalls = std::chrono::milliseconds(1);

struct Roster {
  std::atomic<int64_t> cores = 1;
  std::atomic<int64_t> callers = 0;
  std::atomic<int64_t> waiting = 0;  ///< How many callers have less than their share.
  std::atomic<int64_t> hired = 0;    ///< Changed only under the mutex.
  std::mutex mutex;
  std::bitset<kMostWorkers> is_hired;
};

constinit Roster roster;

}  // namespace

void Crew::share_cores(int64_t cores) {
  for (int64_t known = roster.cores; known < cores;) {
    if (roster.cores.compare_exchange_weak(known, cores)) return;
  }
}

void Crew::enter() {
  if (entries_++ == 0) ++roster.callers;
}

void Crew::leave() {
  if (--entries_ > 0) return;
  dismiss(size_);
  set_waiting(false);
  --roster.callers;
}

bool Crew::adjust(int64_t threads) {
  share_cores(threads);
  make_room();
  const int64_t callers = count_callers();
  const int64_t wanted = threads - 1;
  const int64_t entitled = std::min(wanted, roster.cores / callers - 1);
  const bool others_wait = roster.waiting > (is_waiting_ ? 1 : 0);
  const int64_t before = size_;
  hire((others_wait ? entitled : wanted) - size_, roster.cores - callers);
  set_waiting(size_ < entitled);
  return size_ > before;
}

void Crew::make_room() {
  if (size_ == 0) return;
  const int64_t callers = roster.callers;
  const int64_t beyond_share = size_ - std::max<int64_t>(roster.cores / callers - 1, 0);
  const int64_t beyond_cores = callers + roster.hired - roster.cores;
  dismiss(roster.waiting > 0 ? beyond_share : std::min(beyond_share, beyond_cores));
}

void Crew::forget_other_threads() {
  std::construct_at(&roster.mutex);
  roster.is_hired.reset();
  roster.callers = entries_ > 0 ? 1 : 0;
  roster.waiting = 0;
  roster.hired = 0;
  size_ = 0;
  is_waiting_ = false;
}

/// The most that there have been at once of late.
int64_t Crew::count_callers() {
  const int64_t callers = roster.callers;
  if (callers == 1 && recent_callers_ == 1) return 1;
  const auto now = std::chrono::steady_clock::now();
  if (callers >= recent_callers_ || now - recent_callers_seen_ > kTimeBetweenCalls) {
    recent_callers_ = callers;
    recent_callers_seen_ = now;
  }
  return recent_callers_;
}

/// It takes the lowest numbers, so a lone caller's tiles meet the same caches in every call.
void Crew::hire(int64_t count, int64_t limit) {
  limit = std::min(limit, kMostWorkers);
  if (count <= 0 || roster.hired >= limit) return;
  const std::lock_guard lock(roster.mutex);
  count = std::max<int64_t>(std::min(count, limit - roster.hired), 0);
  roster.hired += count;
  for (int worker = 0; count > 0; ++worker) {
    if (roster.is_hired[worker]) continue;
    roster.is_hired[worker] = true;
    workers_[size_++] = static_cast<uint8_t>(worker);
    --count;
  }
}

void Crew::dismiss(int64_t count) {
  if (count <= 0) return;
  const std::lock_guard lock(roster.mutex);
  roster.hired -= count;
  for (; count > 0; --count) roster.is_hired[workers_[--size_]] = false;
}

void Crew::set_waiting(bool is_waiting) {
  if (is_waiting != is_waiting_) roster.waiting += is_waiting ? 1 : -1;
  is_waiting_ = is_waiting;
}

}  // namespace insitu
