#pragma once

#include <llvm/IR/IRBuilder.h>

/// Conversions of float16 in integer arithmetic, for x86 CPUs without F16C. LLVM would call
/// functions of its own runtime library there, which generated code cannot reach.
namespace insitu::llvm_backend {

/// Each takes a scalar or a vector. Narrowing rounds to nearest, with ties to even.
llvm::Value* widen_float16(llvm::IRBuilder<>& ir, llvm::Value* half);
llvm::Value* narrow_to_float16(llvm::IRBuilder<>& ir, llvm::Value* real);

}  // namespace insitu::llvm_backend
