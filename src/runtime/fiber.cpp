#include "runtime/fiber.h"

#include <sys/mman.h>

#include <cstdint>

#include "support/pages.h"

#if defined(__SANITIZE_THREAD__)
#include <sanitizer/tsan_interface.h>
#define INSITU_IF_THREAD_SANITIZER(statement) statement
#else
#define INSITU_IF_THREAD_SANITIZER(statement)
#endif

namespace insitu {
namespace {

constexpr size_t kFiberStackBytes = size_t{1} << 20;
/// A multiple of any system's page size.
constexpr size_t kStackGuardBytes = size_t{64} << 10;

}  // namespace

std::shared_ptr<void> Fiber::allocate_stack() {
  std::shared_ptr<void> stack = allocate_pages(kFiberStackBytes, false);
  mprotect(stack.get(), kStackGuardBytes, PROT_NONE);
  return stack;
}

Fiber::Fiber(void* stack, void (*function)(void*), void* argument)
    : function_(function), argument_(argument) {
  getcontext(&own_);
  own_.uc_stack = {.ss_sp = static_cast<std::byte*>(stack) + kStackGuardBytes,
                   .ss_size = kFiberStackBytes - kStackGuardBytes};
  // makecontext passes only ints.
  const auto address = reinterpret_cast<uintptr_t>(this);
  makecontext(&own_, reinterpret_cast<void (*)()>(start), 2, static_cast<unsigned>(address >> 32),
              static_cast<unsigned>(address));
  INSITU_IF_THREAD_SANITIZER(own_thread_ = __tsan_create_fiber(0));
}

Fiber::~Fiber() { INSITU_IF_THREAD_SANITIZER(__tsan_destroy_fiber(own_thread_)); }

void Fiber::start(unsigned high, unsigned low) {
  Fiber& self = *reinterpret_cast<Fiber*>(uintptr_t{high} << 32 | low);
  self.function_(self.argument_);
  self.is_finished_ = true;
  self.pause();
}

void Fiber::resume() {
  INSITU_IF_THREAD_SANITIZER(resumer_thread_ = __tsan_get_current_fiber());
  INSITU_IF_THREAD_SANITIZER(__tsan_switch_to_fiber(own_thread_, 0));
  swapcontext(&resumer_, &own_);
}

void Fiber::pause() {
  INSITU_IF_THREAD_SANITIZER(__tsan_switch_to_fiber(resumer_thread_, 0));
  swapcontext(&own_, &resumer_);
}

}  // namespace insitu
