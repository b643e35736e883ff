#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "runtime/program.h"

namespace insitu {

/// Whether Linux lets a process use each feature whose instructions a compiler may choose, by
/// LLVM's names and the auxiliary vector's AT_HWCAP and AT_HWCAP2. A CPU's name cannot tell: the
/// kernel or a hypervisor may turn off what the CPU has, as many do with SVE.
std::map<std::string, bool> aarch64_features(uint64_t hwcap, uint64_t hwcap2);

/// Equal on machines that get the same code: the architecture, its features and its caches.
std::string describe_host();

/// Whether this machine has the architecture and the features that the code uses.
bool host_can_run(const Program& program);

/// Throws an Error that says what it lacks, unless it has.
void check_host_can_run(const Program& program);

}  // namespace insitu
