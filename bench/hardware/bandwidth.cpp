// Prints the GB/s at which N threads read memory that is far larger than the caches. Build it with
// -O2 -march=native.

#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdint>
#include <cstring>
#include <iostream>
#include <string>
#include <thread>
#include <vector>

namespace {

using Vector = int64_t __attribute__((vector_size(__BIGGEST_ALIGNMENT__)));
constexpr size_t kBytes = size_t{1} << 30;
/// One stream does not keep a core's prefetchers busy.
constexpr size_t kStreams = 4;

void read_all(const Vector* start, size_t count) {
  std::array<Vector, kStreams> sums{};
  for (size_t i = 0; i < count / kStreams; ++i) {
#pragma GCC unroll 4
    for (size_t stream = 0; stream < kStreams; ++stream)
      sums[stream] += start[stream * (count / kStreams) + i];
  }
  [[maybe_unused]] volatile int64_t kept = 0;
  for (const Vector& sum : sums) kept = sum[0] + sum[1];
}

}  // namespace

int main(int count, char** arguments) {
  const size_t threads = count > 1 ? std::stoul(arguments[1]) : 1;
  void* memory = mmap(nullptr, kBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) return 1;
  madvise(memory, kBytes, MADV_HUGEPAGE);
  std::memset(memory, 1, kBytes);
  const size_t share = kBytes / sizeof(Vector) / threads;
  double best = 0;
  for (int round = 0; round < 8; ++round) {
    const auto start = std::chrono::steady_clock::now();
    std::vector<std::jthread> workers;
    workers.reserve(threads);
    for (size_t i = 0; i < threads; ++i)
      workers.emplace_back(read_all, static_cast<const Vector*>(memory) + i * share, share);
    workers.clear();
    const std::chrono::duration<double, std::nano> time = std::chrono::steady_clock::now() - start;
    best = std::max(best, static_cast<double>(kBytes) / time.count());
  }
  std::cout << best << '\n';
}
