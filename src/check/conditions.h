#pragma once

#include <vector>

#include "kernel/scalar.h"

namespace insitu::check {

/// One of the ways in which a condition can have its outcome: each index is at least zero.
using Case = Indices;

/// Cases of which at least one holds wherever the condition has this outcome. What depends on data,
/// or would take more than `most` cases, is left out, which is safe.
std::vector<Case> cases_of(const Scalar& condition, bool outcome, size_t most);

}  // namespace insitu::check
