#include "support/parallel.h"

#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <exception>
#include <future>
#include <system_error>
#include <vector>

#include "support/cores.h"
#include "support/interruption.h"
#include "support/residency.h"

namespace insitu {
namespace {

/// Over all loops of the process, so that those which nest or overlap keep to one quota.
constinit std::atomic<int64_t> helpers_at_work = 0;
[[maybe_unused]] const int kHelpersForgotten =
    pthread_atfork(nullptr, nullptr, [] { helpers_at_work = 0; });

/// Holds as many places for helpers as are free, up to those that are wanted.
class HelperPlaces {
 public:
  explicit HelperPlaces(int64_t wanted) {
    if (wanted <= 0) return;
    const int64_t most = available_cores() - 1;
    int64_t taken = helpers_at_work;
    do {
      count_ = std::max<int64_t>(std::min(wanted, most - taken), 0);
    } while (!helpers_at_work.compare_exchange_weak(taken, taken + count_));
  }
  HelperPlaces(const HelperPlaces&) = delete;
  HelperPlaces& operator=(const HelperPlaces&) = delete;
  ~HelperPlaces() { helpers_at_work -= count_; }

  int64_t count() const { return count_; }

 private:
  int64_t count_ = 0;
};

}  // namespace

void in_parallel(size_t count, size_t grain, const std::function<void(size_t)>& work) {
  std::atomic<size_t> next = 0;
  auto take_turns = [&] {
    try {
      for (size_t i = next++; i < count; i = next++) {
        allow_interruption();
        work(i);
      }
    } catch (...) {
      next = count;
      throw;
    }
  };
  const HelperPlaces places(static_cast<int64_t>(count / grain) - 1);
  std::vector<std::future<void>> helpers;
  // A thread that cannot allocate its thread-local variables ends the process.
  constexpr size_t kBytesForThread = size_t{160} << 20;
  const auto help = [&] {
    // This allocates those that a throw needs, while there is room.
    [[maybe_unused]] const volatile int none = std::uncaught_exceptions();
    take_turns();
  };
  try {
    while (std::ssize(helpers) < places.count() && has_address_space(kBytesForThread))
      helpers.push_back(std::async(std::launch::async, help));
  } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): fewer threads will do.
  }
  take_turns();
  for (auto& helper : helpers) helper.get();
}

}  // namespace insitu
