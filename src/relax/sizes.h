#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "index/index.h"
#include "relax/syntax.h"

namespace insitu::relax {

/// An operator ("+") or a function ("T.min") of sizes, or nothing if it has no such meaning.
/// A truth value is 0 or 1.
std::optional<Index> apply_to_sizes(std::string_view operation, const Indices& arguments);

/// Gives the size that a local name stands for, or nothing.
using SizeLookup = std::function<std::optional<Index>(const std::string&)>;

/// Evaluates a dimension such as `4`, `T.int64(4)`, `n * 2` or `"n * 2"`.
Index evaluate_size(const Expr& expr, const Module& module, const SizeLookup& lookup);

/// Whether this declares symbolic sizes and gives them no value, as `T.int64()` does.
bool declares_sizes(const Expr& value);

/// The name of the symbolic size that a dimension consists of, if it has no value yet.
std::optional<std::string> unbound_size(const Expr& dimension, const Module& module,
                                        const SizeLookup& lookup);

}  // namespace insitu::relax
