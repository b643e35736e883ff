#pragma once

#include <nanobind/nanobind.h>

#include <functional>
#include <string_view>

#include "python/progress.h"
#include "runtime/float_mode.h"
#include "support/interruption.h"

/// Leaving Python and coming back, on threads that the process may fork or exit beside.
///
/// Once Python is exiting, it ends any other thread that asks for its lock by unwinding the stack,
/// which C++ frames do not survive. Such a thread sleeps until the process is gone instead.
namespace insitu::python {

/// Registers what must happen at a fork and at the exit.
void watch_process();

/// Makes calls of Python's C interface that may take or drop its lock. They must not throw.
void call_python(const std::function<void()>& calls);

/// Lets other Python threads run while it lives.
class ReleasedGil {
 public:
  ReleasedGil();
  ReleasedGil(const ReleasedGil&) = delete;
  ReleasedGil& operator=(const ReleasedGil&) = delete;
  ~ReleasedGil();

 private:
  PyThreadState* state_;
};

/// Throws at Ctrl-C and at the exit, and shows the progress of a compile.
void attend_to_user();

/// Gives a RuntimeWarning from within `without_gil`. Throws if the user has made those errors.
void warn(std::string_view message);

/// Lets other Python threads run meanwhile. `work` stops at Ctrl-C, and any compiling that it does
/// folds its constants in the standard FloatMode.
template <typename Work>
auto without_gil(const Work& work) {
  const Interruptible interruptible(attend_to_user);
  const ProgressScope progress;
  const ReleasedGil released;
  const ScopedFloatMode mode(FloatMode::standard());
  return work();
}

}  // namespace insitu::python
