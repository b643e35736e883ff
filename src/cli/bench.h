#pragma once

#include "cli/inputs.h"

namespace insitu::cli {

/// Times calls, and prints the latency, the memory and perhaps a profile.
void bench(Caller& caller, const Request& request, double setup_seconds);

}  // namespace insitu::cli
