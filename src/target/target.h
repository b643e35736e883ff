#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "runtime/dtype.h"
#include "target/costs.h"

namespace insitu {

/// The machine that code is made for: all that the passes and the scheduler know about it.
struct Target {
  std::string triple;
  std::string cpu;
  std::string features;  ///< As LLVM spells them: "+avx2,+fma".
  int64_t vector_bytes = 16;
  int64_t vector_registers = 16;
  int64_t l1_bytes = 32 << 10;
  int64_t l2_bytes = 512 << 10;
  int64_t shared_cache_bytes = 16 << 20;
  int64_t threads = 1;  ///< The count that tiles are chosen for. Code runs on any count.
  /// A multiplication by a subnormal number may take a microcode assist.
  bool is_slow_on_subnormals = false;
  Costs costs;

  bool has(std::string_view feature) const;
};

namespace machine {

constexpr int64_t kCacheLine = 64;

/// Fills in the rest of a target from its triple, CPU and features, by the tables of cpus.cpp.
void describe_cpu(Target& target);

/// How many elements of `dtype` a vector holds. Narrow ones are widened to 32 bits to be used.
int64_t lanes_for(DType dtype, const Target& target);
/// The same for columns that come in groups of this many, or 0. A vector is halved where a whole
/// one would straddle two groups, and so have to gather its data.
int64_t lanes_for_groups(DType dtype, int64_t group, const Target& target);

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
  int64_t group = 0;  ///< How many neighbouring columns read the same data; 0 if all do.
  int64_t depth = 0;  ///< The steps of the sum, if it is of weights as wide as itself; otherwise 0.
};
Panel panel_for(const ProductShape& product, const Target& target);

/// The most rows of a register tile that has so many sums in each, and computes its shared factor.
int64_t rows_beside_formula(int64_t sums_in_row, const Target& target);

/// The bytes by which memory is priced: the private cache, up to a size past which a larger cache
/// would only buy a larger arena.
double memory_unit(const Target& target);

}  // namespace machine
}  // namespace insitu
