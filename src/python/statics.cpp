// A child of `fork` would wait for ever for a static local variable that another thread was
// initialising. The linker sends the compiler's calls around each such initialisation here, which
// makes it a section that a fork waits for.

#include <cstdint>

#include "support/fork.h"

extern "C" {

int __real___cxa_guard_acquire(int64_t* guard);
void __real___cxa_guard_release(int64_t* guard);
void __real___cxa_guard_abort(int64_t* guard);

int __wrap___cxa_guard_acquire(int64_t* guard) {
  insitu::begin_fork_guard();
  const int is_first = __real___cxa_guard_acquire(guard);
  if (is_first == 0) insitu::end_fork_guard();
  return is_first;
}

void __wrap___cxa_guard_release(int64_t* guard) {
  __real___cxa_guard_release(guard);
  insitu::end_fork_guard();
}

void __wrap___cxa_guard_abort(int64_t* guard) {
  __real___cxa_guard_abort(guard);
  insitu::end_fork_guard();
}
}
