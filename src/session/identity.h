#pragma once

#include "driver/options.h"
#include "session/source.h"

/// The keys of the cache. Two compiles with the same key give the same programs.
namespace insitu {

/// Stands for the source, the options, this machine's CPU and this build of insitu.
Digest model_identity(const PinnedSource& source, const CompileOptions& options);

Digest variant_identity(const Digest& model, const ImportOptions& import, const OnnxFeed& feed);

/// A hash of the sources and the tools that insitu was built from. The build writes this function.
const char* build_identity();

}  // namespace insitu
