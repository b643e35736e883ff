#pragma once

#include "ops/block.h"

namespace insitu::ops {

/// Whether the results of both blocks have the same dtypes and ranks, so that one If can give them.
bool branches_agree(const Builder& builder, const If& branches);

/// Adds an If of branches that agree. A dimension in which they differ becomes a new size. Where
/// a branch binds that dimension itself, `build_again` is called for a second pair of blocks.
ValueIds add_branches(Builder& builder, ValueId condition, If branches,
                      const std::function<If()>& build_again);

/// The branch to compile, where one If cannot hold both. A call that takes the other one breaks
/// an assumption.
bool guess_branch(Builder& builder, ValueId condition);

/// Makes the branch that is not `taken` give zeros of the other's rank, where its own differs.
void stub_other_branch(Builder& builder, If& branches, bool taken);

}  // namespace insitu::ops
