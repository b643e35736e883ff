#pragma once

#include <algorithm>
#include <optional>

#include "kernel/scalar.h"

namespace insitu {

/// An int64 constant or IndexValue as an index, if its numbers are so small that index arithmetic
/// on it agrees with int64 arithmetic, which wraps.
inline std::optional<Index> as_small_index(const Scalar& node) {
  bool is_constant = node->op == ScalarOp::Constant && node.dtype() == DType::I64;
  if (!is_constant && node->op != ScalarOp::IndexValue) return std::nullopt;
  Index index = is_constant ? static_cast<int64_t>(node->bits) : node->indices[0];
  auto is_small = [](int64_t number) { return number > -(1 << 24) && number < 1 << 24; };
  auto is_small_term = [&](const Term& term) {
    return is_small(term.coefficient) && term.atoms.size() <= 2;
  };
  bool small = is_small(index.constant_term()) &&
               std::all_of(index.terms().begin(), index.terms().end(), is_small_term);
  return small ? std::optional(index) : std::nullopt;
}

}  // namespace insitu
