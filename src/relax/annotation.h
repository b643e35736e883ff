#pragma once

#include <optional>
#include <vector>

#include "relax/syntax.h"
#include "runtime/dtype.h"

namespace insitu::relax {

/// A type as it is written. Whatever it leaves out is unconstrained.
struct Annotation {
  enum class Kind : uint8_t { Any, Tensor, Shape, Number, Tuple };
  Kind kind = Kind::Any;
  std::optional<DType> dtype;
  std::optional<size_t> rank;
  /// A list of dimensions or a variable that holds a shape; of a Number, its value. May be null.
  const Expr* shape = nullptr;
  std::vector<Annotation> fields;
};

/// The result points into `expr` and `module`. A list of types is a Tuple.
Annotation read_annotation(const Expr& expr, const Module& module);

}  // namespace insitu::relax
