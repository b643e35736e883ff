#pragma once

#include <mutex>

/// A child of `fork` has only the thread that forked, so whatever another thread held or was
/// changing would stay so for ever. Such work is therefore done in sections that a fork waits for.
namespace insitu {

/// While one lives, no other thread forks. Sections may nest. One must be short, and must not wait
/// for a thread that has yet to start its own, nor for Python's lock.
class ForkGuard {
 public:
  ForkGuard();
  ForkGuard(const ForkGuard&) = delete;
  ForkGuard& operator=(const ForkGuard&) = delete;
  ~ForkGuard();
};

/// Holds a mutex in such a way that a child never finds it held.
class ForkSafeLock {
 public:
  explicit ForkSafeLock(std::mutex& mutex) : lock_(mutex) {}

 private:
  ForkGuard guard_;
  std::lock_guard<std::mutex> lock_;
};

/// The start and the end of a section that is not a scope.
void begin_fork_guard();
void end_fork_guard();

/// Has `fork` wait for the sections. A library that may be called from several threads does this
/// as it is loaded, once.
void guard_forks();

/// Waits for the other threads' sections, and keeps those threads from starting any more. Static
/// objects can then be destroyed while the threads still exist.
void stop_guarded_sections();

}  // namespace insitu
