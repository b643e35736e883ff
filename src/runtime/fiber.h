#pragma once

#include <ucontext.h>

#include <cstddef>
#include <memory>

namespace insitu {

/// A function on a stack of its own, which can pause and go on later, on any thread.
///
/// One that never finishes is simply dropped, so it must hold nothing that needs releasing, and it
/// must not throw. Generated code is of that kind.
class Fiber {
 public:
  /// Memory for a fiber, which a later one may use again. An overflow meets a guard page.
  static std::shared_ptr<void> allocate_stack();

  Fiber(void* stack, void (*function)(void*), void* argument);
  Fiber(const Fiber&) = delete;
  Fiber& operator=(const Fiber&) = delete;
  ~Fiber();

  /// Runs it until it pauses or finishes.
  void resume();
  /// For the function itself.
  void pause();
  bool is_finished() const { return is_finished_; }

 private:
  static void start(unsigned high, unsigned low);

  void (*function_)(void*);
  void* argument_;
  bool is_finished_ = false;
  ucontext_t own_{};
  ucontext_t resumer_{};
  // ThreadSanitizer must be told of each switch.
  [[maybe_unused]] void* own_thread_ = nullptr;
  [[maybe_unused]] void* resumer_thread_ = nullptr;
};

}  // namespace insitu
