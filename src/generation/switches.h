#pragma once

#include <set>

#include "session/source.h"

namespace insitu::generation {

/// The lengths past which an ONNX decoder takes another branch, as for a second table of rotary
/// angles. The caches of a text up to such a length are of no use to a longer one.
std::set<int64_t> switches_of(const PinnedSource& decoder);

}  // namespace insitu::generation
