#pragma once

#include <string>
#include <vector>

#include "plan/plan.h"

namespace insitu::testing {

struct Verdict {
  enum class Kind : uint8_t {
    Right,
    Stale,  ///< A load may find another value's byte.
    Racy,   ///< Within one piece, a load is right only in some orders of its points.
    Stray,  ///< An access is outside its storage, or writes what the program does not own.
  };
  Kind kind = Kind::Right;
  std::string message;
  std::vector<Tensor> outputs;  ///< If it is right.
};

/// Follows a plan at the sizes of some inputs, with real bytes at the planned addresses and a tag
/// on each. It lists every load and store one by one, and reasons about no strides.
Verdict follow_plan(const Plan& plan, const std::vector<Tensor>& inputs);

/// Whether the plan, right or wrong, would touch only what the program may, so that a test can run
/// it.
bool stays_in_bounds(const Plan& plan, const std::vector<Tensor>& inputs);

}  // namespace insitu::testing
