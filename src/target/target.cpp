#include "target/target.h"

#include <algorithm>

#include "support/arithmetic.h"

namespace insitu {

bool Target::has(std::string_view feature) const {
  return feature.empty() ||
         (features + ",").find("+" + std::string(feature) + ",") != std::string::npos;
}

namespace machine {
namespace {

/// With this many vectors of columns, a slow last panel no longer shows.
constexpr int64_t kVectorsToHideTail = 256;
/// Half of a vector this wide is still worth using.
constexpr int64_t kFewestLanesToHalve = 16;
/// A sum of this many steps pays for a register tile with a slow tail.
constexpr int64_t kDeepSum = 96;

}  // namespace

int64_t lanes_for(DType dtype, const Target& target) {
  return target.vector_bytes / std::max<int64_t>(4, size_of(dtype));
}

int64_t lanes_for_groups(DType dtype, int64_t group, const Target& target) {
  int64_t lanes = lanes_for(dtype, target);
  return lanes >= kFewestLanesToHalve && group % lanes == lanes / 2 ? lanes / 2 : lanes;
}

Panel panel_for(const ProductShape& product, const Target& target) {
  const auto& [dtype, columns, group, depth] = product;
  int64_t lanes = lanes_for_groups(dtype, group, target);
  if (group % (3 * lanes) == 0 && group % (2 * lanes) != 0) return {lanes, 3};
  int64_t vectors = ceil_divide(columns, lanes);
  // Of the tiles that fill 16 registers, 4 rows by 3 vectors loads least, but its tail is slow.
  bool divides = columns % (3 * lanes) == 0 || vectors >= kVectorsToHideTail;
  if (depth >= kDeepSum && divides && is_float(dtype) && group == 0 && target.vector_registers < 32)
    return {lanes, 3};
  return {lanes, vectors <= 3 ? vectors : target.vector_registers >= 32 ? 4 : 2};
}

int64_t rows_beside_formula(int64_t sums_in_row, const Target& target) {
  constexpr int64_t kRegistersForFormula = 8;
  return std::max<int64_t>((target.vector_registers - kRegistersForFormula) / sums_in_row, 1);
}

double memory_unit(const Target& target) {
  return static_cast<double>(std::min<int64_t>(target.l2_bytes, 512 << 10));
}

}  // namespace machine
}  // namespace insitu
