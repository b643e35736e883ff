#include "runtime/random.h"

#include <unistd.h>

#include "support/error.h"

namespace insitu {
namespace {

constexpr int kCallBits = 40;

// These take no lock, so a child of `fork` finds none held.
constinit std::atomic<uint64_t> process_seed = 0;
constinit std::atomic<uint64_t> process_calls = 0;
constinit std::atomic<uint64_t> seedings = 0;

}  // namespace

void set_seed(uint64_t seed) {
  process_seed = seed;
  process_calls = 0;
  ++seedings;
}

RandomState RandomSequence::next() {
  const uint64_t seeding = seedings;
  const uint64_t start = seeding << kCallBits;
  for (uint64_t seen = position_; (seen ^ start) >> kCallBits != 0;) {
    if (position_.compare_exchange_weak(seen, start)) break;
  }
  RandomState state{process_seed, process_calls++, position_++ % (uint64_t{1} << kCallBits)};
  if (seeding == 0 && getentropy(&state.seed, sizeof state.seed) != 0) {
    fail("the system gives no random seed; set one");
  }
  return state;
}

}  // namespace insitu
