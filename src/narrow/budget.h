#pragma once

#include "narrow/sample.h"

namespace insitu::narrow {

/// The formats with which the model is fastest, on the CPU that the options name, while its error
/// on inputs like the samples stays within `max_error`. They belong in CompileOptions::formats.
///
/// The choice goes through the cache. If it is float32 throughout, `on_warning` is told.
/// Throws Error for too few samples, or for one that the model cannot take.
FormatChoices choose_formats(const PinnedSource& source, const CompileOptions& options,
                             double max_error, std::vector<Sample> samples,
                             const CacheSettings& cache);

}  // namespace insitu::narrow
