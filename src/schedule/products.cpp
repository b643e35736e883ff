#include "schedule/products.h"

#include <algorithm>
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
    ProductInstruction{Dot::MixedBytes, DType::I32, "avx512vnni", "vpdpbusd", 1},
    ProductInstruction{Dot::MixedBytes, DType::I32, "avxvnni", "vpdpbusd", 1},
    ProductInstruction{Dot::SignedBytes, DType::I32, "dotprod", "sdot", 1},
    ProductInstruction{Dot::SmallBytes, DType::I32, "avx2", "vpmaddubsw", 2},
    ProductInstruction{Dot::Shorts, DType::I32, "avx512vnni", "vpdpwssd", 1},
    ProductInstruction{Dot::Shorts, DType::I32, "avxvnni", "vpdpwssd", 1},
    ProductInstruction{Dot::Shorts, DType::I32, "sse2", "pmaddwd", 2},
    ProductInstruction{Dot::Shorts, DType::I32, "", "smull", 4},
    ProductInstruction{Dot::Bfloat16, DType::F32, "avx512bf16", "vdpbf16ps", 1},
    ProductInstruction{Dot::Bfloat16, DType::F32, "bf16", "bfdot", 1},
};

template <typename Condition>
Dot first_dot(const Target& target, Condition suits) {
  auto found = std::ranges::find_if(kProducts, [&](const ProductInstruction& each) {
    return suits(each.dot) && target.has(each.feature);
  });
  return found == kProducts.end() ? Dot::None : found->dot;
}

}  // namespace

ProductInstruction product_instruction(Dot dot, DType sum, const Target& target) {
  for (const ProductInstruction& each : kProducts) {
    if (each.dot == dot && each.sum == sum && target.has(each.feature)) return each;
  }
  return {dot, sum, "", "", 2};
}

Dot integer_dot(const ValueRange& a, const ValueRange& b, const Target& target) {
  return first_dot(target, [&](Dot dot) { return tile::holds(dot, a, b); });
}

Dot dot_for(const Scalar& sum, const Target& target) {
  return first_dot(target, [&](Dot dot) {
    return tile::can_multiply(dot, sum) && (dot != Dot::Bfloat16 || has_fast_bfloat16(target));
  });
}

bool mixes_signs(const Target& target) { return !target.has("dotprod"); }

bool has_fast_bfloat16(const Target& target) {
  // On Intel's cores vdpbf16ps is slower than float32. Only AMD's have SSE4a.
  return target.has("bf16") || (target.has("avx512bf16") && target.has("sse4a"));
}

}  // namespace insitu::machine
