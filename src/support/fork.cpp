#include "support/fork.h"

#include <pthread.h>

#include <atomic>
#include <chrono>
#include <thread>

namespace insitu {
namespace {

constinit std::atomic<int> guarded_threads = 0;
constinit std::atomic<int> pending_forks = 0;
constinit thread_local int guard_depth = 0;

// Forks are rare, and a lock or a condition variable would itself have to survive them.
void wait_a_moment() { std::this_thread::sleep_for(std::chrono::microseconds(100)); }

void resume_in_parent() {
  --guard_depth;
  --pending_forks;
}

void resume_in_child() {
  --guard_depth;
  guarded_threads = guard_depth > 0 ? 1 : 0;
  pending_forks = 0;
}

}  // namespace

ForkGuard::ForkGuard() { begin_fork_guard(); }

ForkGuard::~ForkGuard() { end_fork_guard(); }

void begin_fork_guard() {
  if (guard_depth++ > 0) return;
  for (++guarded_threads; pending_forks > 0; ++guarded_threads) {
    --guarded_threads;
    while (pending_forks > 0) wait_a_moment();
  }
}

void end_fork_guard() {
  if (--guard_depth == 0) --guarded_threads;
}

void guard_forks() { pthread_atfork(stop_guarded_sections, resume_in_parent, resume_in_child); }

void stop_guarded_sections() {
  // This thread counts as within a section from here on, so it never waits for itself.
  const int own = guard_depth++ > 0 ? 1 : 0;
  ++pending_forks;
  while (guarded_threads > own) wait_a_moment();
}

}  // namespace insitu
