#pragma once

#include <variant>

#include "plan/join.h"

namespace insitu {

/// Rewrites a kernel to compute any number of rows, if it treats each row by itself. Its rows are
/// the axes of its piece that have symbolic extents. The Join has no forms yet.
///
/// `is_fixed` says which operands are the same bytes in every call.
std::variant<Join, JoinRefusal> lift_rows(const Kernel& kernel, const std::vector<bool>& is_fixed);

}  // namespace insitu
