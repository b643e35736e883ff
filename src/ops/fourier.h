#pragma once

#include "graph/builder.h"

namespace insitu::ops {

struct Fourier {
  size_t axis = 0;
  Index length;  ///< The signal is cut to this, or padded with zeros.
  bool inverse = false;
  bool one_sided = false;  ///< The spectrum, whether that is the input or the result.
};

/// The discrete Fourier transform, in time n log n at any length. The last
/// dimension of `x` holds the real part and perhaps the imaginary one.
ValueId fourier(Builder& builder, ValueId x, const Fourier& transform);

}  // namespace insitu::ops
