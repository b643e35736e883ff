#pragma once

#include <vector>

#include "graph/builder.h"

namespace insitu::ops {

enum class Interpolation : uint8_t { Nearest, Linear, Cubic };

/// How a position in the result maps to one in the input, as ONNX's Resize defines each.
enum class Coordinates : uint8_t {
  HalfPixel,
  HalfPixelSymmetric,
  PytorchHalfPixel,
  AlignCorners,
  Asymmetric,
  TfHalfPixelForNearest,
  CropAndResize,
};

enum class NearestRounding : uint8_t { HalfDown, HalfUp, Floor, Ceil, HalfEven, CeilIfShrinking };

struct ResizedAxis {
  int64_t axis = 0;
  Index size;
  Scalar scale;  ///< A float64. By default, the new size over the old.
  /// For CropAndResize: floats, as fractions of the input. By default 0 and 1.
  Scalar crop_begin;
  Scalar crop_end;
};

struct Resize {
  Interpolation interpolation = Interpolation::Nearest;
  Coordinates coordinates = Coordinates::HalfPixel;
  NearestRounding rounding = NearestRounding::HalfDown;
  double cubic_coefficient = -0.75;
  bool exclude_outside = false;  ///< Samples outside the input get no weight, not the edge's value.
  bool antialias = false;
  double extrapolation = 0;  ///< For CropAndResize: the value outside the input.
};

ValueId resize(Builder& builder, ValueId x, const std::vector<ResizedAxis>& axes,
               const Resize& options);

/// The weight of a sample at this distance, for Linear or Cubic.
Scalar interpolation_weight(Interpolation interpolation, const Scalar& distance,
                            double cubic_coefficient = -0.75);

/// The int64 `position`, moved into [0, size).
Scalar clamp_position(const Scalar& position, const Index& size);

}  // namespace insitu::ops
