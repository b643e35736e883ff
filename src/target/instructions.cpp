#include "target/instructions.h"

#include <algorithm>
#include <array>

namespace insitu::machine {
namespace {

// The first row that applies is the best.
constexpr auto kInstructions = [] {
  using enum DType;
  // clang-format off
  return std::to_array<Instruction>({
      // name, feature, {first, second, sum, depth, rows}, columns, slots, intrinsic
      {"vfmadd", "fma", {F32, F32, F32}},
      {"vfmadd", "fma", {F64, F64, F64}},
      {"fmla", "neon", {F32, F32, F32}},
      {"fmla", "neon", {F64, F64, F64}},
      {"mulps", "sse2", {F32, F32, F32}, 0, 2},
      {"mulpd", "sse2", {F64, F64, F64}, 0, 2},

      {"smmla", "i8mm", {I8, I8, I32, 8, 2}, 2, 1, "aarch64.neon.smmla"},
      {"usmmla", "i8mm", {U8, I8, I32, 8, 2}, 2, 1, "aarch64.neon.usmmla"},
      {"ummla", "i8mm", {U8, U8, I32, 8, 2}, 2, 1, "aarch64.neon.ummla"},
      {"vpdpbusd", "avx512vnni", {U8, I8, I32, 4}, 16, 1, "x86.avx512.vpdpbusd.512"},
      {"vpdpbusd", "avx512vnni", {U8, I8, I32, 4}, 8, 1, "x86.avx512.vpdpbusd.256"},
      {"vpdpbusd", "avxvnni", {U8, I8, I32, 4}, 8, 1, "x86.avx512.vpdpbusd.256"},
      {"sdot", "dotprod", {I8, I8, I32, 4}, 4, 1, "aarch64.neon.sdot"},
      {"usdot", "i8mm", {U8, I8, I32, 4}, 4, 1, "aarch64.neon.usdot"},
      {"udot", "dotprod", {U8, U8, I32, 4}, 4, 1, "aarch64.neon.udot"},
      {"vpmaddubsw", "avx512bw", {U8, I8, I16, 4}, 16, 2, "x86.avx512.pmaddubs.w.512"},
      {"vpmaddubsw", "avx2", {U8, I8, I16, 4}, 8, 2, "x86.avx2.pmadd.ub.sw"},
      {"vpdpwssd", "avx512vnni", {I16, I16, I32, 2}, 16, 1, "x86.avx512.vpdpwssd.512"},
      {"vpdpwssd", "avx512vnni", {I16, I16, I32, 2}, 8, 1, "x86.avx512.vpdpwssd.256"},
      {"vpdpwssd", "avxvnni", {I16, I16, I32, 2}, 8, 1, "x86.avx512.vpdpwssd.256"},
      {"pmaddwd", "avx512bw", {I16, I16, I32, 2}, 16, 2, "x86.avx512.pmaddw.d.512"},
      {"pmaddwd", "avx2", {I16, I16, I32, 2}, 8, 2, "x86.avx2.pmadd.wd"},
      {"pmaddwd", "sse2", {I16, I16, I32, 2}, 4, 2, "x86.sse2.pmadd.wd"},
      {"smull", "", {I16, I16, I32, 2}, 0, 4},

      {"bfmmla", "bf16", {BF16, BF16, F32, 4, 2}, 2, 1, "aarch64.neon.bfmmla"},
      {"bfdot", "bf16", {BF16, BF16, F32, 2}, 4, 1, "aarch64.neon.bfdot"},
      {"vdpbf16ps", "avx512bf16", {BF16, BF16, F32, 2}, 16, 1, "x86.avx512bf16.dpbf16ps.512"},
      {"vdpbf16ps", "avx512bf16", {BF16, BF16, F32, 2}, 8, 1, "x86.avx512bf16.dpbf16ps.256"},
  });
  // clang-format on
}();

template <typename Condition>
const Instruction* first_instruction(const Target& target, Condition suits) {
  const auto* found = std::ranges::find_if(kInstructions, [&](const Instruction& each) {
    return suits(each) && target.has(each.feature);
  });
  return found == kInstructions.end() ? nullptr : found;
}

template <typename Condition>
Dot first_dot(const Target& target, int most_rows, Condition suits) {
  const Instruction* found = first_instruction(target, [&](const Instruction& each) {
    // On Intel's cores vdpbf16ps is slower than float32. Only AMD's have SSE4a.
    return each.dot && each.dot.rows <= most_rows && suits(each.dot) &&
           (each.feature != "avx512bf16" || target.has("sse4a"));
  });
  return found != nullptr ? found->dot : Dot();
}

}  // namespace

Instruction instruction_for(Dot dot, DType sum, const Target& target) {
  if (!dot) dot = {sum, sum, sum};
  const Instruction* found =
      first_instruction(target, [&](const Instruction& each) { return each.dot == dot; });
  return found != nullptr ? *found : Instruction{.dot = dot, .slots = 2};
}

std::string_view intrinsic_for(Dot dot, int64_t sums, const Target& target) {
  const Instruction* found = first_instruction(target, [&](const Instruction& each) {
    return each.dot == dot && each.columns * dot.rows == sums;
  });
  return found != nullptr ? found->intrinsic : "";
}

Dot integer_dot(const ValueRange& a, const ValueRange& b, const Target& target, int most_rows) {
  return first_dot(target, most_rows, [&](Dot dot) { return tile::holds(dot, a, b); });
}

Dot bfloat16_dot(const Target& target, int most_rows) {
  return first_dot(target, most_rows, [](Dot dot) { return dot.first == DType::BF16; });
}

Dot dot_for(const Scalar& sum, const Target& target) {
  return first_dot(target, 1, [&](Dot dot) { return tile::can_multiply(dot, sum); });
}

bool mixes_signs(const Target& target) { return !target.has("dotprod"); }

DType byte_type_for(const ValueRange& data, const Target& target) {
  // A CPU that multiplies both kinds takes the data as it is.
  const bool stays_unsigned = takes_any_signs(target) && !data.fits(DType::I8);
  return mixes_signs(target) || stays_unsigned ? DType::U8 : DType::I8;
}

}  // namespace insitu::machine
