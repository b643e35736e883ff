#include "python/gil.h"

#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <thread>

#include "support/fork.h"
#include "support/suggest.h"

namespace insitu::python {
namespace {

constinit std::atomic<int> threads_at_work = 0;
constinit std::atomic<bool> is_exiting = false;

/// It is no Error, so nothing catches it before the thread asks for Python's lock.
struct Exiting {};

[[noreturn]] void sleep_for_good() {
  while (true) pause();
}

/// Static objects are destroyed next, and a compile on a daemon thread would still use them.
void stop_other_threads() {
  is_exiting = true;
  // A call with a state cannot be stopped, but it uses no static object either.
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(2);
  while (threads_at_work > 0 && std::chrono::steady_clock::now() < deadline)
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  stop_guarded_sections();
}

/// Takes Python's lock for `calls`, and throws the error that they have set if they give false.
void with_gil(const std::function<bool()>& calls) {
  PyGILState_STATE state{};
  bool succeeded = false;
  call_python([&] {
    state = PyGILState_Ensure();
    succeeded = calls();
  });
  const std::exception_ptr error =
      succeeded ? nullptr : std::make_exception_ptr(nanobind::python_error());
  PyGILState_Release(state);
  if (error) std::rethrow_exception(error);
}

}  // namespace

void watch_process() {
  guard_forks();
  pthread_atfork(nullptr, nullptr, [] { threads_at_work = 0; });
  Py_AtExit(stop_other_threads);
}

// If this were inlined into a destructor, unwinding could end the process before it got here.
[[gnu::noinline]] void call_python(const std::function<void()>& calls) {
  struct Trap {
    bool is_set = true;
    ~Trap() {
      if (is_set) sleep_for_good();
    }
  } trap;
  calls();
  trap.is_set = false;
}

ReleasedGil::ReleasedGil() {
  ++threads_at_work;
  state_ = PyEval_SaveThread();
}

ReleasedGil::~ReleasedGil() {
  --threads_at_work;
  if (is_exiting) sleep_for_good();
  call_python([this] { PyEval_RestoreThread(state_); });
}

void attend_to_user() {
  if (is_exiting) throw Exiting();
  show_progress();
  // Python handles signals on its main thread alone, so the others need not wait for the GIL.
  if (gettid() == getpid()) with_gil([] { return PyErr_CheckSignals() == 0; });
}

void warn(std::string_view message) {
  if (is_exiting) return;
  const std::string text = "insitu: " + printable(message);
  with_gil([&] { return PyErr_WarnEx(PyExc_RuntimeWarning, text.c_str(), 2) == 0; });
}

}  // namespace insitu::python
