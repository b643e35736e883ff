#pragma once

#include <optional>

#include "relax/tir/stores.h"

namespace insitu::relax {

bool has_axis(const Indices& axes, const Index& axis);

/// The axes in which two iterations must agree for `access` in one to meet the write of the other.
/// Leaving one out is safe.
Indices axes_kept_apart(const Store& store, const Indices& access, const Indices& shape);

/// The value of each axis in the iteration that writes `element`, if each element has just one.
std::optional<Indices> writing_iteration(const Indices& axes, const Indices& write,
                                         const Indices& shape, const Indices& element);

}  // namespace insitu::relax
