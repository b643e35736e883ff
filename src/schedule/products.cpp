#include "schedule/products.h"

#include <array>

namespace insitu::machine {
namespace {

using tile::Dot;

// The first row that applies is the best.
constexpr std::array kProducts = {
    ProductInstruction{Dot::None, DType::F32, "fma", "vfmadd", 1},
    ProductInstruction{Dot::None, DType::F64, "fma", "vfmadd", 1},
    ProductInstruction{Dot::None, DType::F32, "neon", "fmla", 1},
    ProductInstruction{Dot::None, DType::F64, "neon", "fmla", 1},
    ProductInstruction{Dot::None, DType::F32, "sse2", "mulps", 2},
    ProductInstruction{Dot::None, DType::F64, "sse2", "mulpd", 2},
};

}  // namespace

ProductInstruction product_instruction(Dot dot, DType sum, const Target& target) {
  for (const ProductInstruction& each : kProducts) {
    if (each.dot == dot && each.sum == sum && target.has(each.feature)) return each;
  }
  return {dot, sum, "", "", 2};
}

}  // namespace insitu::machine
