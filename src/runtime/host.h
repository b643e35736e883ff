#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "runtime/program.h"

namespace insitu {

/// The cores that this process may use, by its affinity and its control groups' quotas.
int64_t available_cores();

/// Whether Linux lets a process use each feature whose instructions a compiler may choose, by
/// LLVM's names and the auxiliary vector's AT_HWCAP and AT_HWCAP2. A CPU's name cannot tell: the
/// kernel or a hypervisor may turn off what the CPU has, as many do with SVE.
std::map<std::string, bool> aarch64_features(uint64_t hwcap, uint64_t hwcap2);

/// Equal on machines that get the same code: the architecture, its features and its caches.
std::string describe_host();

/// Throws Error unless this machine has the architecture and the features that the code uses.
void check_host_can_run(const Program& program);

}  // namespace insitu
