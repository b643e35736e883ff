#pragma once

#include <cstdint>

#include "runtime/program.h"

namespace insitu {

/// The cores that this process may use, by its affinity and its control group's quota.
int64_t available_cores();

/// Throws Error unless this machine has the architecture and the features that the code uses.
void check_host_can_run(const Program& program);

}  // namespace insitu
