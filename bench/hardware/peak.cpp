// Prints how many billion lanes a second N threads put through independent multiply-adds. Build it
// with -O2 -march=native -ffp-contract=fast, and with STEP for other instructions, as peaks.py
// does.

#include <algorithm>
#include <array>
#include <chrono>
#include <iostream>
#include <string>
#include <thread>
#include <vector>

namespace {

using Vector = float __attribute__((vector_size(__BIGGEST_ALIGNMENT__)));
constexpr size_t kChains = 12;
constexpr size_t kSteps = 10'000'000;

void multiply_and_add() {
  volatile float unknown = 0.5F;
  const Vector factor = Vector{} + unknown;
  std::array<Vector, kChains> sums{};
#pragma GCC unroll 12
  for (Vector& sum : sums) sum += unknown;
  for (size_t step = 0; step < kSteps; ++step) {
#pragma GCC unroll 12
    for (Vector& sum : sums) {
#ifdef STEP
      Vector spare;
      asm(STEP : "+x"(sum), "=&x"(spare) : "x"(factor));
#else
      sum = sum * factor + factor;
#endif
    }
  }
#pragma GCC unroll 12
  for (const Vector& sum : sums) unknown = sum[0] + sum[1];
}

}  // namespace

int main(int count, char** arguments) {
  const size_t threads = count > 1 ? std::stoul(arguments[1]) : 1;
  const size_t lanes = threads * kSteps * kChains * sizeof(Vector) / sizeof(float);
  double best = 0;
  for (int round = 0; round < 20; ++round) {
    const auto start = std::chrono::steady_clock::now();
    std::vector<std::jthread> workers(threads);
    for (std::jthread& worker : workers) worker = std::jthread(multiply_and_add);
    workers.clear();
    const std::chrono::duration<double, std::nano> time = std::chrono::steady_clock::now() - start;
    best = std::max(best, static_cast<double>(lanes) / time.count());
  }
  std::cout << best << '\n';
}
