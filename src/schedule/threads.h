#pragma once

#include <algorithm>
#include <array>
#include <cmath>

#include "target/target.h"

namespace insitu {

/// A kernel's work as its tiles divide it. Times are in cycles of one core.
struct DividedWork {
  double cycles = 0;  ///< Of all tiles.
  double tiles = 1;
  double waves = 1;  ///< Each ends in a barrier.
  /// What each of many threads spends before it is under way, on windows and operands that a
  /// thread with a longer run of tiles would have kept.
  double start_cycles = 0;
};

/// The time by which tiles are judged.
///
/// One plan serves every count of threads, so that a result's bits never depend on that count. The
/// time is therefore mostly that on the target's few threads, with a share of the time on larger
/// machines, each scaled to be the same where the work divides perfectly.
inline double cycles_on_any_machine(const DividedWork& work, const Target& target) {
  struct LargerMachine {
    double threads;
    double share;
  };
  // Larger shares scale a little further, but cost several percent on two threads.
  constexpr std::array kLargerMachines = {LargerMachine{16, 0.1}, LargerMachine{64, 0.005}};

  const auto few = static_cast<double>(target.threads);
  const auto cycles_on = [&](double threads, double waves, double start_cycles) {
    if (work.tiles == 1 || threads == 1) return work.cycles;
    const double turns = std::ceil(work.tiles / waves / threads) + target.costs.trailing_share;
    const double levels = std::ceil(std::log2(std::min(threads, work.tiles)));
    return waves *
           (work.cycles / work.tiles * turns + start_cycles + levels * target.costs.wake_cycles);
  };
  const double on_few = cycles_on(few, 1, 0);
  double cycles = on_few;
  for (const auto& [threads, share] : kLargerMachines)
    cycles += share * (cycles_on(threads, work.waves, work.start_cycles) * threads / few - on_few);
  return cycles;
}

}  // namespace insitu
