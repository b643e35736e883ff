#include "runtime/float_mode.h"

namespace insitu {
namespace {

// <cfenv> cannot ask for flushing, and saves the x87's state too, which is slow beside a short
// call.
#if defined(__x86_64__)

constexpr uint64_t kStandardControls = 0x1f80;  // Every exception is masked.
constexpr uint64_t kFlushControls = 0x8040;     // Flush to zero, and denormals are zero.
constexpr uint64_t kExceptionFlags = 0x3f;

uint64_t read_controls() { return __builtin_ia32_stmxcsr() & ~kExceptionFlags; }
void write_controls(uint64_t bits) {
  __builtin_ia32_ldmxcsr(bits | (__builtin_ia32_stmxcsr() & kExceptionFlags));
}

#else

constexpr uint64_t kStandardControls = 0;
constexpr uint64_t kFlushControls = 1 << 24;

uint64_t read_controls() {
  uint64_t bits = 0;
  asm volatile("mrs %0, fpcr" : "=r"(bits));
  return bits;
}
void write_controls(uint64_t bits) { asm volatile("msr fpcr, %0" : : "r"(bits) : "memory"); }

#endif

/// Writing the register stalls the pipeline, and it seldom has to change.
void enter_mode(FloatMode mode) {
  if (read_controls() != mode.bits) write_controls(mode.bits);
}

}  // namespace

FloatMode FloatMode::of_this_thread() { return {read_controls()}; }

FloatMode FloatMode::standard(bool flush_subnormals) {
  return {kStandardControls | (flush_subnormals ? kFlushControls : 0)};
}

ScopedFloatMode::ScopedFloatMode(FloatMode mode) : before_(FloatMode::of_this_thread()) {
  enter_mode(mode);
}

ScopedFloatMode::~ScopedFloatMode() { enter_mode(before_); }

}  // namespace insitu
