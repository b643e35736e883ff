#pragma once

#include <functional>
#include <string>
#include <vector>

#include "index/identity.h"
#include "kernel/scalar.h"

namespace insitu {

struct TensorType {
  DType dtype = DType::F32;
  Indices shape;

  size_t rank() const { return shape.size(); }
  Index element_count() const { return product(shape); }
  Index byte_count() const { return element_count() * size_of(dtype); }
  bool operator==(const TensorType&) const = default;
};

/// "float32[2, n]".
std::string to_string(const TensorType& type);

/// A tensor local to a kernel, with element `body` at `axes`. Only optimisation makes these.
struct Stage {
  Indices axes;
  Scalar body;

  TensorType type() const { return {body.dtype(), extents_of(axes)}; }
};

/// An axis that takes its value from data, as in ScalarOp::Lookup.
struct LookupAxis {
  Index axis;
  Scalar position;
};

/// For every point of `axes`: result[write] = body.
struct Piece {
  Indices axes;
  Indices write;  ///< Over `axes` and `lookups`.
  Scalar body;
  std::vector<LookupAxis> lookups;
  /// The positions in `axes` of those that must run in rising, row-major order. Points that differ
  /// in another axis run in any order: neither may write an element that the other reads or writes.
  std::vector<size_t> sequential;
};

/// A pure function from tensors to one tensor: all that the compiler knows about an operator.
///
/// The pieces run in order, later ones overwrite earlier ones, and together they write every
/// element. Most kernels are one piece that writes at its own axes. A concat is a piece for each
/// operand. A slice update or a scatter is a copy and then a piece that writes over it. A running
/// sum is a piece with a sequential axis, which reads Source::result().
struct Kernel {
  std::vector<TensorType> operands;
  std::vector<Stage> locals;
  TensorType result;
  std::vector<Piece> pieces;
  /// Asks for tiles whose stages fit in this many bytes, at the typical sizes.
  std::optional<int64_t> scratch_budget;

  TensorType type_of(Source source) const;
  /// Whether it is one piece that writes each element at its own axes, in any order.
  bool is_plain() const;
};

/// Calls `visitor` on each expression: the stages', the pieces' and their lookups'.
void for_each_body(const Kernel& kernel, const std::function<void(const Scalar&)>& visitor);
/// Applies `rewrite` to each of those expressions.
void rewrite_bodies(Kernel& kernel, const std::function<Scalar(const Scalar&)>& rewriter);
/// Each size that the kernel or its types mention.
Indices sizes_of(const Kernel& kernel);

/// The kernel that copies a tensor of this type.
Kernel copy_kernel(const TensorType& type);

/// Kernels of one identity compute alike.
Identity identity_of(const Kernel& kernel);

/// For people only: a size may be named so that two different kernels print alike.
std::string to_string(const Kernel& kernel);

}  // namespace insitu
