#pragma once

#include "kernel/ranges.h"
#include "tile/program.h"

/// When a sum of products can be taken by dot products. Its last axis then counts the fields:
///
///   reduce_add[k < 16, f < 4](mul(cast<int32>(x[i, 4 * k + f]), cast<int32>(w[k, j, f])))
namespace insitu::tile {

int64_t fields_of(Dot dot);

/// Whether it is a load, with operations that treat every field and every lane alike. The fields
/// are the last of `reduced`. Two such bytes may be joined, as the parts of a 6-bit number are.
bool is_fieldwise(const Scalar& x, const Indices& reduced);

/// Whether the instruction multiplies such integers, in either order, and never saturates.
bool holds(Dot dot, const ValueRange& a, const ValueRange& b);
/// Whether the instruction gives this reduction exactly, by its types and its last axis.
bool can_multiply(Dot dot, const Scalar& sum);
/// For Dot::SmallBytes: whether the 16-bit halves of a lane can hold the whole sum, and not only
/// one step of it.
bool sums_in_shorts(const Scalar& sum);

/// The load at the end of a factor's chain of first arguments, or null: the numbers that the rest
/// of the factor unpacks, converts or scales.
Scalar leading_load(const Scalar& factor);

}  // namespace insitu::tile
