#pragma once

#include "kernel/contraction.h"
#include "kernel/ranges.h"

/// When a dot product gives a sum of products exactly.
namespace insitu::tile {

/// Whether it is a load, with operations that treat every field and every lane alike. The fields
/// are the last of `reduced`. Two such bytes may be joined, as the parts of a 6-bit number are.
bool is_fieldwise(const Scalar& x, const Indices& reduced);

/// Whether the instruction multiplies such integers, in either order, and never saturates.
bool holds(Dot dot, const ValueRange& a, const ValueRange& b);
/// Whether the instruction gives this reduction exactly, by its types and its last axis.
bool can_multiply(Dot dot, const Scalar& sum);
/// For a dot product that adds in int16: whether the halves of a lane can hold the whole sum, and
/// not only one step of it.
bool sums_in_shorts(const Scalar& sum);

}  // namespace insitu::tile
