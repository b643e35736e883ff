#pragma once

#include <array>
#include <chrono>
#include <cstdint>

namespace insitu {

/// The pool's workers are numbered below this.
constexpr int64_t kMostWorkers = 255;

/// The workers that serve one calling thread. No worker is in two crews.
///
/// Crews are sized so that all callers and their workers together fit the cores. Each caller is
/// entitled to an equal share of the cores, and may also take those that no other wants. A crew
/// changes only between its own launches, so a launch needs no lock.
class Crew {
 public:
  /// Raises the count of cores that the crews share, if it is lower.
  static void share_cores(int64_t cores);

  /// The thread counts as a caller from the first `enter` to the last `leave`, which also lets its
  /// workers go.
  void enter();
  void leave();

  /// Hires or dismisses workers for a caller that can use `threads` threads, itself among them.
  /// Returns whether it hired any.
  bool adjust(int64_t threads);
  /// Only dismisses those that other callers are entitled to.
  void make_room();

  int64_t size() const { return size_; }
  int64_t worker(int64_t position) const { return workers_[position]; }

  /// In a child of `fork`, which has no workers and no caller but this one.
  void forget_other_threads();

 private:
  int64_t count_callers();
  void hire(int64_t count, int64_t limit);
  void dismiss(int64_t count);
  void set_waiting(bool is_waiting);

  // Workers read these during a launch, so they keep apart from what the caller writes often.
  alignas(128) std::array<uint8_t, kMostWorkers + 1> workers_{};
  int64_t size_ = 0;
  int64_t entries_ = 0;
  bool is_waiting_ = false;  ///< It has less than its share, and wants more.
  int64_t recent_callers_ = 1;
  std::chrono::steady_clock::time_point recent_callers_seen_{};
};

}  // namespace insitu
