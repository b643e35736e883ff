#pragma once

#include <functional>
#include <string>

#include "plan/plan.h"

namespace insitu {

/// How a sentence spells a size. By default it stays symbolic.
using SizeSpeller = std::function<std::string(const Index&)>;

/// "x", "output0" or "arena 3".
std::string storage_name(const Plan& plan, StorageId storage);

/// "lv shares bytes [0, 16) of x with lv1, which concat reads at line 10".
std::string describe_cause(const Plan& plan, const Refusal& refusal, const SizeSpeller& spell = {});

/// Where a value lives and why, with each reuse that was refused. `node` defines it, or is null.
std::string describe_value(const Plan& plan, ValueId value, const Node* node,
                           const SizeSpeller& spell = {});

/// How the kernel runs in a ragged batch, and why. Empty unless the plan is for those.
std::string describe_join(const KernelPlan& kernel);

/// The lowest byte of a value and one past its highest, if it has any.
std::pair<Index, Index> byte_range(const Plan& plan, ValueId value);

}  // namespace insitu
