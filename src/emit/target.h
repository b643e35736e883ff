#pragma once

#include <map>
#include <string>

#include "schedule/machine.h"

namespace insitu {

/// Makes the x86-64 and AArch64 back ends known to LLVM. Any thread may call it, any number of
/// times.
void register_llvm_targets();

/// As Target::features: "+avx2,-avx512f".
std::string spell_features(const std::map<std::string, bool>& features);

/// The machine with this triple and CPU, both as LLVM names them. An empty triple is this
/// machine's. An empty CPU, or "native", is this machine's, or for another architecture its
/// baseline. `features` lists every feature that the CPU has. Throws Error for an unknown name.
Target find_target(const std::string& triple, const std::string& cpu, int64_t threads);

}  // namespace insitu
