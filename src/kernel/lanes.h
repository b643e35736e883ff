#pragma once

#include <cstdint>
#include <span>

#include "kernel/scalar.h"

namespace insitu {

/// One element's bytes, zero-extended, as in ScalarNode::bits.
using Lane = uint64_t;

/// The meaning of each operation from Cast on: out[i] = op(a[i], b[i]).
///
/// `argument` is the dtype of `a` and `b`. An operation of one argument ignores `b`.
void apply_lanes(ScalarOp op, DType result, DType argument, const Lane* a, const Lane* b,
                 std::span<Lane> out);

/// The value of a lane of an integer type or bool. A uint64 may wrap.
int64_t lane_as_integer(Lane lane, DType dtype);

}  // namespace insitu
