#pragma once

#include <map>
#include <optional>
#include <vector>

#include "memory/arrangement.h"
#include "memory/stacking.h"

/// A result that overlaps its dying operand at an offset. The kernel's tiles run in waves, and each
/// wave writes only over rows that no later one reads:
///
///   operand        [ 0 | 1 | 2 | 3 ]
///   result   [ 0 | 1 | 2 | 3 ]
namespace insitu::memory {

struct WaveOption {
  ValueId result;
  ValueId operand;
  Waves waves;
  PackOverlap overlap;
};

/// Each way in which a kernel of fixed sizes could do so and still keep `threads` busy, the fewest
/// waves first. `items` numbers the buffers that are packed.
std::vector<WaveOption> wave_options(const Arrangement& arrangement,
                                     const IdVector<ValueId, KernelPlan>& kernels,
                                     const std::map<StorageId, size_t>& items, int64_t threads);

struct WavePacking {
  Stacking stacking;
  std::vector<WaveOption> taken;
};

/// Takes options only at the steps that set the arena's size, and there the fewest waves that do.
/// Gives nothing unless the arena becomes clearly smaller.
std::optional<WavePacking> pack_in_waves(const std::vector<PackItem>& items,
                                         const std::vector<WaveOption>& options);

}  // namespace insitu::memory
