#pragma once

#include "onnx/call.h"

namespace insitu::onnx {

/// The `accuracy_level` that lets a product round its data to bytes, in blocks of at most this
/// many.
constexpr int64_t kLevelOfBytes = 4;
constexpr int64_t kDataBlock = 32;

/// An element of a tensor whose bytes each pack several along its last axis, the lowest bits first.
Scalar unpacked(const Builder& builder, ValueId bytes, const Indices& i, int64_t bits);

/// Rounds the float `scaled` to the nearest even integer, adds the zero point, and saturates.
Scalar quantized(const Scalar& scaled, const Scalar& zero_point);

/// A scale or a zero point for a whole tensor.
Scalar per_tensor(Call& call, size_t position);

/// A scale or a zero point, shaped so that it broadcasts to `shape`. A vector runs along the axis
/// that has `inner_axes` after it.
ValueId lined_up(Call& call, size_t position, const Indices& shape, size_t inner_axes);

/// An input less its zero point, which may be left out, in int32.
ValueId centred(Call& call, size_t position, size_t zero_point, size_t inner_axes);

}  // namespace insitu::onnx
