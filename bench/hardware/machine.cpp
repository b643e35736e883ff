// Measures those costs of src/target/costs.h that can be measured alone, on one core and in its
// cycles. It prints them as JSON, for fit.py.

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
/// Enough independent sums to fill every port. NEON has the registers for more.
constexpr size_t kMostSums = kVectorBytes == 16 ? 16 : 12;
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

/// An integer multiplication takes three cycles on x86 CPUs, and two on Arm's Neoverse.
double cycle_seconds() {
#if defined(__aarch64__)
  constexpr double kCycles = 2;
#else
  constexpr double kCycles = 3;
#endif
  return least_seconds([] {
           int64_t value = 3;
           for (int i = 0; i < kSteps; ++i) keep(value *= value);
         }) /
         (kCycles * kSteps);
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
  const auto print = [](const char* before, const char* name, double value) {
    std::printf("%s\"%s\": %.0f", before, name, std::max(value, 1.0));
  };
  print("{", "vector_ports", kMostSums * cycle / product_seconds<kMostSums>());
  print(", ", "load_ports", cycle / load_seconds(8 << 10));
  print(", ", "product_latency", product_seconds<1>() / cycle);
  print(", ", "loop_exit_cycles", (loop_seconds(7) - loop_seconds(0)) / cycle);
  print(", ", "shared_cache_limit", bandwidth(private_cache * 8));
  print(", ", "memory_limit", bandwidth(256 << 20));
  std::puts("}");
}
