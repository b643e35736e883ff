#include "emit/llvm/halves.h"

namespace insitu::llvm_backend {
namespace {

constexpr uint32_t kHalfSign = 0x8000;
constexpr uint32_t kHalfInfinity = 0x7C00;
constexpr uint32_t kHalfQuietBit = 0x200;
constexpr uint32_t kHalfFraction = 0x3FF;
constexpr uint32_t kFloatInfinity = 0x7F800000;
/// A float32 has this many more bits of fraction, and this much more bias, in its exponent's place.
constexpr uint32_t kMoreFraction = 13;
constexpr uint32_t kMoreBias = (127 - 15) << 23;
/// As float32: 2^-14, which is the least normal float16, and 2^16, which is past the largest.
constexpr uint32_t kLeastNormalHalf = (127 - 14) << 23;
constexpr uint32_t kPastLargestHalf = (127 + 16) << 23;

llvm::Value* with_element(llvm::IRBuilder<>& ir, llvm::Value* value, llvm::Type* element) {
  return ir.CreateBitCast(value, value->getType()->getWithNewType(element));
}

}  // namespace

llvm::Value* widen_float16(llvm::IRBuilder<>& ir, llvm::Value* half) {
  llvm::Type* words = half->getType()->getWithNewType(ir.getInt32Ty());
  llvm::Type* reals = words->getWithNewType(ir.getFloatTy());
  const auto word = [&](uint32_t bits) { return llvm::ConstantInt::get(words, bits); };
  llvm::Value* bits = ir.CreateZExt(with_element(ir, half, ir.getInt16Ty()), words);
  llvm::Value* size = ir.CreateAnd(bits, kHalfSign - 1);
  llvm::Value* bias = ir.CreateSelect(ir.CreateICmpSLT(size, word(kHalfInfinity)), word(kMoreBias),
                                      word(2 * kMoreBias));
  llvm::Value* normal = ir.CreateAdd(ir.CreateShl(size, kMoreFraction), bias);
  llvm::Value* subnormal =
      ir.CreateFMul(ir.CreateSIToFP(size, reals), llvm::ConstantFP::get(reals, 0x1p-24));
  llvm::Value* wide = ir.CreateSelect(ir.CreateICmpSGT(size, word(kHalfFraction)), normal,
                                      ir.CreateBitCast(subnormal, words));
  return ir.CreateBitCast(ir.CreateOr(wide, ir.CreateShl(ir.CreateAnd(bits, kHalfSign), 16)),
                          reals);
}

llvm::Value* narrow_to_float16(llvm::IRBuilder<>& ir, llvm::Value* real) {
  llvm::Value* bits = with_element(ir, real, ir.getInt32Ty());
  llvm::Type* words = bits->getType();
  const auto word = [&](uint32_t value) { return llvm::ConstantInt::get(words, value); };
  llvm::Value* size = ir.CreateAnd(bits, INT32_MAX);
  const auto is_under = [&](uint32_t limit) { return ir.CreateICmpSLT(size, word(limit)); };
  llvm::Value* kept = ir.CreateLShr(size, kMoreFraction);

  // Just under half a step, and the step's own lowest bit, carry exactly where rounding goes up.
  llvm::Value* nudge = ir.CreateAdd(ir.CreateAnd(kept, 1), word((1 << (kMoreFraction - 1)) - 1));
  llvm::Value* normal =
      ir.CreateLShr(ir.CreateAdd(ir.CreateSub(size, word(kMoreBias)), nudge), kMoreFraction);
  // The float32 numbers above one half are as far apart as the subnormal float16 ones.
  llvm::Value* one_half = llvm::ConstantFP::get(real->getType(), 0.5);
  llvm::Value* raised = ir.CreateFAdd(ir.CreateBitCast(size, real->getType()), one_half);
  llvm::Value* subnormal =
      ir.CreateSub(ir.CreateBitCast(raised, words), ir.CreateBitCast(one_half, words));
  llvm::Value* nan = ir.CreateOr(ir.CreateAnd(kept, kHalfFraction), kHalfInfinity | kHalfQuietBit);

  llvm::Value* finite = ir.CreateSelect(is_under(kLeastNormalHalf), subnormal, normal);
  llvm::Value* beyond = ir.CreateSelect(is_under(kFloatInfinity + 1), word(kHalfInfinity), nan);
  llvm::Value* narrow = ir.CreateOr(ir.CreateSelect(is_under(kPastLargestHalf), finite, beyond),
                                    ir.CreateAnd(ir.CreateLShr(bits, 16), kHalfSign));
  return with_element(ir, ir.CreateTrunc(narrow, words->getWithNewType(ir.getInt16Ty())),
                      ir.getHalfTy());
}

}  // namespace insitu::llvm_backend
