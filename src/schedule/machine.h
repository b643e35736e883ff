#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "kernel/scalar.h"

/// All that the passes and the scheduler know about a CPU.
namespace insitu {

/// The machine that code is made for.
struct Target {
  std::string triple;
  std::string cpu;
  std::string features;  ///< As LLVM spells them: "+avx2,+fma".
  int64_t vector_bytes = 16;
  int64_t vector_registers = 16;
  int64_t l1_bytes = 32 << 10;
  int64_t l2_bytes = 512 << 10;
  int64_t threads = 1;  ///< The count that tiles are chosen for. Code runs on any count.

  bool has(std::string_view feature) const;
};

namespace machine {

/// Sets the vectors, and the caches that such a CPU usually has, from the target's features.
void describe_vectors(Target& target);

/// Whether a multiplication by a subnormal number may take a microcode assist.
bool is_slow_on_subnormals(const Target& target);

/// How many elements of `dtype` a vector holds. Narrow ones are widened to 32 bits to be used.
int64_t lanes_for(DType dtype, const Target& target);

/// The slots on the vector ports that an operation takes, other than a load or a reduction.
double operation_slots(const ScalarNode& node);

/// A register tile's width. The factor that is loaded as vectors is packed in panels this wide.
struct Panel {
  int64_t lanes = 1;
  int64_t vectors = 1;

  int64_t width() const { return lanes * vectors; }
};
/// What decides a product's panels.
struct ProductShape {
  DType dtype = DType::F32;
  int64_t columns = 1;
  int64_t group = 0;     ///< How many neighbouring columns read the same data; 0 if all do.
  bool is_deep = false;  ///< Weights that are summed over `kDeepSum` steps or more.
};
/// Whole vectors would straddle some groups, and so have to gather their data.
int64_t lanes_for_groups(DType dtype, int64_t group, const Target& target);
Panel panel_for(const ProductShape& product, const Target& target);

/// The bytes by which memory is priced: the private cache, up to a size past which a larger cache
/// would only buy a larger arena.
double memory_unit(const Target& target);

// Times are in cycles of one core. "Measured" figures are what bench/machine.cpp gives, rounded,
// and "counted" ones are instructions in the code that lowering writes. "Fitted" ones stand for
// several effects at once, and were tuned on the ten models of bench/run.py.

constexpr int64_t kCacheLine = 64;
/// Rows that lie a multiple of this apart compete for a few sets of the nearest cache.
constexpr int64_t kCriticalStride = 2048;

/// Measured: the vector operations, and the loads, that can start in each cycle.
constexpr double kVectorPorts = 2;
constexpr double kLoadPorts = 2;
/// Measured as 4, and raised so that a register tile with just enough sums loses a tie.
constexpr double kProductLatency = 4.6;
/// Fitted: loads are never quite free, even where the arithmetic is the limit.
constexpr double kCyclesBesideLoad = 0.05;
/// Fitted on Zen 3: the same, where a product and its addition are two instructions.
constexpr double kCyclesBesideLoadInPairs = 0.3;
/// Measured: a mispredicted branch, as at the end of a reduction.
constexpr double kLoopExitCycles = 16;
/// Counted: load slots for a lane that is fetched alone, for one
/// whose address needs a division, and the factor for lanes that a guard may switch off.
constexpr double kGatherSlots = 1.5;
constexpr double kGatherSlotsWithDivision = 8;
constexpr double kGuardedGatherFactor = 2.5;

/// Fitted, in bytes a cycle. They are above the measured bandwidths (31, 17 and 3 on Zen 3), since
/// a fetch is partly hidden behind arithmetic: from the private cache, from the shared one, and of
/// bytes that are new to a thread.
constexpr double kPrivateCacheBandwidth = 48;
constexpr double kSharedCacheBandwidth = 64;
constexpr double kFirstFetchBandwidth = 16;
/// Fitted: a tile starts to lose what it fetched once it touches this share of the private cache.
constexpr double kUsableCacheShare = 0.6;

/// Fitted: starting a tile, waking the other threads, and one more launch of a kernel.
constexpr double kTileCycles = 200;
constexpr double kWakeCycles = 1500;
constexpr double kLaunchCycles = 2000;
/// Fitted: threads never run at quite one pace, so this share of a tile is spent waiting.
constexpr double kTrailingShare = 0.15;
/// Fitted: less work than this is not worth a second thread.
constexpr double kSmallPieceCycles = 4000;

/// Fitted: a sum of this many steps pays for a register tile with a slow tail.
constexpr int64_t kDeepSum = 96;
/// Fitted: a copy into panels that is made at each call must serve this many rows.
constexpr int64_t kFewestRowsForCopy = 8;

/// Fitted, in multiply-adds: transforming an element for Winograd's
/// method, and fetching a weight from memory.
constexpr double kTransformCost = 14;
constexpr double kWeightFetchCost = 14;
/// Fitted on Zen 3, in multiply-adds of int16: transforming a weight, which each call does for
/// bytes. A product over fewer tiles than `kFewestIntegerTiles` waits for its loads.
constexpr double kIntegerWeightTransformCost = 5;
constexpr double kFewestIntegerTiles = 4;
/// Fitted: what Winograd's small products cost, and what direct ones do, beside their
/// count.
constexpr double kTransformedProductFactor = 1.15;
constexpr double kDirectProductFactor = 0.85;

}  // namespace machine
}  // namespace insitu
