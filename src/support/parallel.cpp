#include "support/parallel.h"

#include <algorithm>
#include <atomic>
#include <future>
#include <thread>
#include <vector>

#include "support/interruption.h"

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
  while (helpers.size() + 1 < std::min(count / grain, kCores))
    helpers.push_back(std::async(std::launch::async, take_turns));
  take_turns();
  for (auto& helper : helpers) helper.get();
}

}  // namespace insitu
