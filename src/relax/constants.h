#pragma once

#include <string_view>
#include <vector>

#include "relax/syntax.h"
#include "runtime/tensor.h"
#include "support/error.h"

namespace insitu::relax {

/// The tensor that `R.const(value, dtype)` spells.
Tensor constant_literal(const Expr& call, const Module& module);

/// Whether this is `metadata[key][number]`.
bool is_metadata_entry(const Expr& expr);

[[noreturn]] void fail_for_omitted_constant(const Place& place);

/// The tensors under `key` in the table that TVM prints as `metadata = tvm.ir.load_json(...)`.
std::vector<Tensor> metadata_table(const Module& module, const std::string& key);

}  // namespace insitu::relax
