#pragma once

#include <optional>

#include "memory/arrangement.h"

namespace insitu::memory {

/// The rule for in-place writes, applied to values that have just joined a buffer.
///
/// A step may write some bytes if the program owns them, its result has an address for each
/// element, nothing that overlaps them is read later, and each of its own reads of them is sure to
/// come before the write. Finding a hazard is always safe.
std::optional<Refusal> find_hazard(const Arrangement& arrangement, const ValueIds& moved);

/// A later read of the bytes of `value`, through any value that shares them.
std::optional<Refusal> find_later_read(const Arrangement& arrangement, ValueId value, Time time);

}  // namespace insitu::memory
