#pragma once

#include <vector>

#include "driver/options.h"
#include "driver/source.h"
#include "runtime/program.h"

namespace insitu {

/// `compile_variants` of the source, through the folder of `options.cache_entry` if there is one.
///
/// It needs no lock. An entry appears whole or not at all, and never changes while a model maps it,
/// so any process may add or remove one at any time. A cache that fails costs only a compile.
std::vector<Program> compile_with_cache(const ModelSource& source, const CompileOptions& options);

}  // namespace insitu
