#include "schedule/machine.h"

#include <algorithm>
#include <array>

#include "support/arithmetic.h"

namespace insitu {

bool Target::has(std::string_view feature) const {
  return feature.empty() ||
         (features + ",").find("+" + std::string(feature) + ",") != std::string::npos;
}

namespace machine {
namespace {

struct VectorUnit {
  std::string_view feature;
  int64_t bytes;
  int64_t registers;
  int64_t l2_bytes;  ///< LLVM does not know a named CPU's caches. Nearly all have at least this.
};

// The first row that applies is the best.
constexpr std::array kVectorUnits = {
    VectorUnit{"avx512vl", 64, 32, 1 << 20},
    VectorUnit{"avx", 32, 16, 512 << 10},
    VectorUnit{"neon", 16, 32, 512 << 10},
    VectorUnit{"", 16, 16, 512 << 10},
};

/// Counted, roughly.
constexpr double kDivisionSlots = 6;
constexpr double kFunctionSlots = 16;
/// With this many vectors of columns, a slow last panel no longer shows.
constexpr int64_t kVectorsToHideTail = 256;
/// Half of a vector this wide is still worth using.
constexpr int64_t kFewestLanesToHalve = 16;

}  // namespace

void describe_vectors(Target& target) {
  const VectorUnit& unit = *std::ranges::find_if(
      kVectorUnits, [&](const VectorUnit& each) { return target.has(each.feature); });
  target.vector_bytes = unit.bytes;
  target.vector_registers = unit.registers;
  target.l2_bytes = unit.l2_bytes;
}

// Code for any other x86 CPU, or for a level such as x86-64-v3, may run on one of Intel's.
bool is_slow_on_subnormals(const Target& target) {
  return target.triple.starts_with("x86_64") && !target.cpu.starts_with("znver");
}

int64_t lanes_for(DType dtype, const Target& target) {
  return target.vector_bytes / std::max<int64_t>(4, size_of(dtype));
}

double operation_slots(const ScalarNode& node) {
  switch (node.op) {
    case ScalarOp::Constant:
    case ScalarOp::Load:
    case ScalarOp::Reduce:
      return 0;
    case ScalarOp::Add:  // Fuses with a multiply.
      return node.args[0]->op == ScalarOp::Mul || node.args[1]->op == ScalarOp::Mul ? 0 : 1;
    case ScalarOp::Div:
    case ScalarOp::Sqrt:
      return kDivisionSlots;
    case ScalarOp::Pow:
    case ScalarOp::Atan2:
      return 2 * kFunctionSlots;
    default:
      return node.op >= ScalarOp::Exp && node.op <= ScalarOp::Atanh ? kFunctionSlots : 1;
  }
}

int64_t lanes_for_groups(DType dtype, int64_t group, const Target& target) {
  int64_t lanes = lanes_for(dtype, target);
  return lanes >= kFewestLanesToHalve && group % lanes == lanes / 2 ? lanes / 2 : lanes;
}

Panel panel_for(const ProductShape& product, const Target& target) {
  const auto& [dtype, columns, group, is_deep] = product;
  int64_t lanes = lanes_for_groups(dtype, group, target);
  if (group % (3 * lanes) == 0 && group % (2 * lanes) != 0) return {lanes, 3};
  int64_t vectors = ceil_divide(columns, lanes);
  // Of the tiles that fill 16 registers, 4 rows by 3 vectors loads least, but its tail is slow.
  bool divides = columns % (3 * lanes) == 0 || vectors >= kVectorsToHideTail;
  if (is_deep && divides && is_float(dtype) && group == 0 && target.vector_registers < 32)
    return {lanes, 3};
  return {lanes, vectors <= 3 ? vectors : target.vector_registers >= 32 ? 4 : 2};
}

double memory_unit(const Target& target) {
  return static_cast<double>(std::min<int64_t>(target.l2_bytes, 512 << 10));
}

}  // namespace machine
}  // namespace insitu
