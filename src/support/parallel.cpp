#include "support/parallel.h"

#include <algorithm>
#include <atomic>
#include <exception>
#include <future>
#include <system_error>
#include <thread>
#include <vector>

#include "support/interruption.h"
#include "support/residency.h"

namespace insitu {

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
  static const size_t kCores = std::thread::hardware_concurrency();
  std::vector<std::future<void>> helpers;
  // A thread that cannot allocate its thread-local variables ends the process.
  constexpr size_t kBytesForThread = size_t{160} << 20;
  const auto help = [&] {
    // This allocates those that a throw needs, while there is room.
    [[maybe_unused]] const volatile int none = std::uncaught_exceptions();
    take_turns();
  };
  try {
    while (helpers.size() + 1 < std::min(count / grain, kCores) &&
           has_address_space(kBytesForThread))
      helpers.push_back(std::async(std::launch::async, help));
  } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): fewer threads will do.
  }
  take_turns();
  for (auto& helper : helpers) helper.get();
}

}  // namespace insitu
