#pragma once

#include <memory>
#include <string>
#include <vector>

#include "plan/plan.h"

namespace insitu {

namespace loops {
struct Module;
}

struct LowerOptions {
  bool sanitize = false;  ///< Report every load and store to abi::Context::sanitizer.
  bool trace = false;     ///< Show every value to abi::Context::observe.
};

/// The text for a value of abi::Context::fault. "{0}" and "{1}" in it stand for the fault's two
/// numbers; it is no format string otherwise.
struct FaultMessage {
  std::string text;
  Place place;
  ErrorCode code = ErrorCode::Failed;
  bool assumed = false;  ///< See Require::assumed.
  Indices sizes;         ///< Those that a requirement speaks of.
};

/// What the `step` of abi::Context::launch refers to.
struct StepInfo {
  ValueId result;
  std::string label;
  Index flops;  ///< A multiply-add counts as two.
  Index bytes;  ///< Of the operands and the result.
  /// If the kernel is joined: the tensors whose addresses its task gets.
  std::vector<Source> joined_tensors;
};

/// A plan as loops behind the two entries of runtime/abi.h. Sizes are numbered as in
/// Graph::symbols, and values by their ValueId.
struct Lowered {
  std::shared_ptr<const loops::Module> module;
  std::vector<FaultMessage> faults;
  std::vector<StepInfo> steps;
  size_t sure_step = 0;         ///< See Program::sure_step.
  size_t allocation_slots = 0;  ///< For abi::Context::allocate, outputs included.
};

Lowered lower(const Plan& plan, const LowerOptions& options);

std::string to_string(const loops::Module& module);

}  // namespace insitu
