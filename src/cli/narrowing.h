#pragma once

#include "cli/request.h"
#include "cli/terminal.h"
#include "session/session.h"

namespace insitu::cli {

/// Carries out `--max-error` and `--samples`, if they are given, and leaves the formats that it
/// chose in the request's options.
void settle_formats(const PinnedSource& source, Request& request, const CacheSettings& cache);

void compare_command(const PinnedSource& source, const Request& request, const CacheSettings& cache,
                     Progress& progress);

}  // namespace insitu::cli
