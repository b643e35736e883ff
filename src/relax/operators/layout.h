#pragma once

#include <string>
#include <string_view>

#include "graph/builder.h"

/// A layout has a capital for each dimension, and may split a block off one: "NHWC", "NCHW4c".
/// `standard` is the same capitals in the order that the operators take.
namespace insitu::relax {

/// "W", "HW" or "DHW".
std::string spatial_letters(size_t rank);

/// Both give `x` itself if the layout is the standard one.
ValueId from_layout(Builder& builder, ValueId x, std::string_view layout,
                    std::string_view standard);
ValueId to_layout(Builder& builder, ValueId x, std::string_view layout, std::string_view standard);

}  // namespace insitu::relax
