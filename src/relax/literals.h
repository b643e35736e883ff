#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "relax/syntax.h"
#include "runtime/dtype.h"
#include "support/error.h"

namespace insitu::relax {

/// The value of an integer literal, with its sign, or nothing if `expr` is something else.
std::optional<int64_t> integer_literal(const Expr& expr);
/// The same, also for literals that fit only a uint64, which wrap.
std::optional<int64_t> wrapped_integer_literal(const Expr& expr);
/// The value of any number, of True and False, of float("inf") and of "inf" itself.
std::optional<double> real_literal(const Expr& expr);

/// Throws unless `name` is an element type that insitu has.
DType require_dtype(std::string_view name);
/// Of "float32", R.dtype("float32"), T.float32, or a global that holds one of those.
DType dtype_literal(const Expr& expr, const Module& module);
/// The dtype that a name such as T.int64 spells.
std::optional<DType> dtype_constructor(std::string_view name);

/// Follows names to the globals that they stand for.
const Expr& resolve_global(const Expr& expr, const Module& module);

Place place_in(const Module& module, Position at);

/// Runs `work`, and puts an Error that has no place at `at`.
template <typename Work>
decltype(auto) located(const Module& module, Position at, const Work& work) {
  try {
    return work();
  } catch (const Error& error) {
    if (!error.place().empty()) throw;
    throw error.at(place_in(module, at));
  }
}

}  // namespace insitu::relax
