// Measures the constants of src/schedule/machine.h on one core, in its cycles.
//
//   c++ -std=c++20 -O2 -march=native -ffp-contract=fast bench/hardware/machine.cpp -o machine && ./machine

#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdio>
#include <random>
#include <vector>

namespace {

#if defined(__AVX512F__)
constexpr size_t kVectorBytes = 64;
#elif defined(__AVX__)
constexpr size_t kVectorBytes = 32;
#else
constexpr size_t kVectorBytes = 16;
#endif
using Vector = float __attribute__((vector_size(kVectorBytes)));
constexpr int kSteps = 1 << 20;

/// Keeps the compiler from folding or dropping what makes the value.
void keep(int64_t& value) { asm volatile("" : "+r"(value)); }
void keep(Vector& value) {
#if defined(__aarch64__)
  asm volatile("" : "+w"(value));
#else
  asm volatile("" : "+v"(value));
#endif
}

template <typename Work>
double least_seconds(const Work& work) {
  double least = 1e9;
  for (int round = 0; round < 20; ++round) {
    const auto start = std::chrono::steady_clock::now();
    work();
    const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
    least = std::min(least, taken.count());
  }
  return least;
}

/// An integer multiplication takes three cycles on the x86 CPUs of the last ten years.
double cycle_seconds() {
  return least_seconds([] {
           int64_t value = 3;
           for (int i = 0; i < kSteps; ++i) keep(value *= value);
         }) /
         (3.0 * kSteps);
}

/// The seconds of a step in which each of `kSums` sums takes one product.
template <size_t kSums>
double product_seconds() {
  return least_seconds([] {
           Vector factor{};
           std::array<Vector, kSums> sums{};
           for (int i = 0; i < kSteps; ++i) {
             keep(factor);
#pragma GCC unroll 16
             for (Vector& sum : sums) keep(sum = sum * factor + factor);
           }
         }) /
         kSteps;
}

/// The seconds of a vector's load, going round a buffer of this size.
double load_seconds(size_t bytes) {
  constexpr size_t kUnrolled = 8;
  const std::vector<Vector> buffer(bytes / kVectorBytes / kUnrolled * kUnrolled);
  const size_t rounds = kSteps / buffer.size() + 1;
  return least_seconds([&] {
           for (size_t round = 0; round < rounds; ++round) {
             for (size_t i = 0; i < buffer.size(); i += kUnrolled) {
#pragma GCC unroll 8
               for (size_t j = 0; j < kUnrolled; ++j) {
                 Vector loaded = *static_cast<const volatile Vector*>(&buffer[i + j]);
                 keep(loaded);
               }
             }
           }
         }) /
         static_cast<double>(rounds * buffer.size());
}

/// The seconds of a loop of 8 trips on average, whose count varies by up to `spread`.
double loop_seconds(int spread) {
  std::minstd_rand random(1);
  std::vector<int> trips(kSteps / 8);
  for (int& count : trips) count = 8 + std::uniform_int_distribution(-spread, spread)(random);
  return least_seconds([&] {
           for (const int count : trips) {
             for (int64_t i = 0; i < count; ++i) keep(i);
           }
         }) /
         static_cast<double>(trips.size());
}

}  // namespace

int main() {
  const double cycle = cycle_seconds();
  const auto private_cache =
      static_cast<size_t>(std::max(sysconf(_SC_LEVEL2_CACHE_SIZE), 1L << 18));
  const auto bandwidth = [&](size_t bytes) { return kVectorBytes * cycle / load_seconds(bytes); };
  std::printf("clock, GHz                     %5.2f\n", 1e-9 / cycle);
  std::printf("kVectorPorts                   %5.1f\n", 12 * cycle / product_seconds<12>());
  std::printf("kLoadPorts                     %5.1f\n", cycle / load_seconds(8 << 10));
  std::printf("kProductLatency                %5.1f\n", product_seconds<1>() / cycle);
  std::printf("kLoopExitCycles                %5.1f\n",
              (loop_seconds(7) - loop_seconds(0)) / cycle);
  std::printf("bytes a cycle, private cache   %5.1f\n", bandwidth(private_cache / 2));
  std::printf("bytes a cycle, shared cache    %5.1f\n", bandwidth(private_cache * 8));
  std::printf("bytes a cycle, memory          %5.1f\n", bandwidth(256 << 20));
}
