#pragma once

#include <optional>

#include "driver/options.h"
#include "target/target.h"

namespace insitu {

/// Of an artifact for several CPUs, the one of the target's architecture with the widest vectors.
///
/// The others pack their weights in its panels, so that the artifact holds them once. A narrower
/// register tile can read a part of a wide panel, but a wide one cannot use narrow panels.
std::optional<Target> widest_of_family(const Target& target, const CompileOptions& options);

}  // namespace insitu
