#pragma once

#include "index/facts.h"

namespace insitu::check {

/// How an index changes as one axis rises and the others stand still. Rising and falling ones may
/// also stay level.
enum class Trend : uint8_t { Flat, Rising, Falling, Unknown };

/// Unknown is always a safe answer.
Trend trend_of(const Index& index, const Index& axis, const Facts& facts);

}  // namespace insitu::check
