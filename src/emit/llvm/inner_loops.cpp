#include <llvm/Analysis/LoopInfo.h>
#include <llvm/IR/Dominators.h>
#include <llvm/IR/IRBuilder.h>

#include "emit/llvm/parts.h"

namespace insitu::llvm_backend {
namespace {

/// Whether strength reduction follows this instruction back to what it is made of.
bool is_index_arithmetic(const llvm::Value* value) {
  return (value->getType()->isPointerTy() || value->getType()->isIntegerTy(64)) &&
         llvm::isa<llvm::GetElementPtrInst, llvm::BinaryOperator, llvm::SelectInst, llvm::CallInst>(
             value);
}

void freeze_invariants(llvm::Loop& loop) {
  llvm::BasicBlock* before = loop.getLoopPredecessor();
  if (before == nullptr) return;
  llvm::IRBuilder<> builder(before->getTerminator());
  llvm::DenseMap<llvm::Value*, llvm::Value*> frozen;
  for (llvm::BasicBlock* block : loop.blocks()) {
    for (llvm::Instruction& each : *block) {
      if (!is_index_arithmetic(&each) && !llvm::isa<llvm::ICmpInst>(each)) continue;
      for (llvm::Use& operand : each.operands()) {
        if (!is_index_arithmetic(operand) || !loop.isLoopInvariant(operand)) continue;
        llvm::Value*& hidden = frozen[operand];
        if (hidden == nullptr) hidden = builder.CreateFreeze(operand);
        operand.set(hidden);
      }
    }
  }
}

}  // namespace

void isolate_inner_loops(llvm::Function& function) {
  const llvm::DominatorTree dominators(function);
  const llvm::LoopInfo loops(dominators);
  for (llvm::Loop* loop : loops.getLoopsInPreorder()) {
    if (loop->isInnermost()) freeze_invariants(*loop);
  }
}

}  // namespace insitu::llvm_backend
