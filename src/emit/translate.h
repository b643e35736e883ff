#pragma once

#include <string>

#include "loops/ir.h"
#include "target/target.h"

namespace llvm {
class Function;
class Module;
}  // namespace llvm

namespace insitu {

/// Adds one of `source`'s functions to `module`, with `prefix` before each of their names.
llvm::Function* translate(const loops::Function& function, const loops::Module& source,
                          const Target& target, const std::string& prefix, llvm::Module& module);

}  // namespace insitu
