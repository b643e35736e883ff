#pragma once

#include <string>
#include <vector>

#include "loops/lower.h"
#include "target/target.h"

namespace insitu {

/// Position-independent ELF objects that together define the entries of runtime/abi.h, each with
/// `prefix` before its name. They need nothing but libc and libm. The same input gives the same
/// bytes.
std::vector<std::string> emit_objects(const loops::Module& module, const Target& target,
                                      const std::string& prefix = "");

/// Takes LLVM's code and heap out of resident memory after a module so large that fetching it again
/// for the next would not show.
void evict_code_generator(const loops::Module& module);

/// Optimised LLVM IR, and assembly, as text.
std::string emit_llvm(const loops::Module& module, const Target& target);
std::string emit_assembly(const loops::Module& module, const Target& target);

}  // namespace insitu
