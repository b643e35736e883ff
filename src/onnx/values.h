#pragma once

#include "onnx/call.h"

/// ONNX passes axes, shapes and bounds as tensors. These functions read such a tensor while the
/// model is imported. `what` names it in errors.
namespace insitu::onnx {

/// The contents, for what decides a rank or an axis. Throws NeedsInputValues if they follow from
/// small inputs, and fails if they cannot be known before the program runs.
Integers known_integers(Call& call, ValueId value, std::string_view what);
int64_t known_integer(Call& call, ValueId value, std::string_view what);
std::vector<double> known_reals(Call& call, ValueId value, std::string_view what);
double known_real(Call& call, ValueId value, std::string_view what);
/// The value of a one-element tensor, if it is a constant.
std::optional<double> constant_real(Builder& builder, ValueId value);

/// Throws NeedsInputValues if `value` follows from a few small integer or bool inputs alone.
void prefer_known(Call& call, ValueId value, std::string_view what);

/// `size` without the minima and maxima that matter only if an input is empty, as in x[-1:] or
/// (n - 1) / 2. They would make every later size a tangle. Each call checks that it is not.
Index tidied(Call& call, const Index& size);

/// The elements of a short integer vector: each as an Index if it follows from constants and
/// sizes, and in any case as the int64 that the program will compute.
struct Element {
  std::optional<Index> index;
  Scalar scalar;
};
std::vector<Element> elements_of(Call& call, ValueId value, std::string_view what);

/// Each element as a size, which is bound when the program runs if it has to be.
Indices sizes_in(Call& call, ValueId value, std::string_view what);
Index size_in(Call& call, ValueId value, std::string_view what, std::optional<Index> bound = {});
/// The same, for elements that may be negative.
Indices offsets_in(Call& call, ValueId value, std::string_view what);
/// An int64 expression as a size: a constant, a formula of other sizes, or else a new one.
Index as_size(Builder& builder, const Scalar& count, std::optional<Index> bound = {});

/// An attribute before opset `moved_in`, and from then on the input at `position`.
std::optional<Integers> attribute_or_input(Call& call, const std::string& name, size_t position,
                                           int64_t moved_in);

/// A vector of these elements, or a scalar of the only one.
Tensor tensor_of(const Integers& items, bool is_scalar = false);
Tensor tensor_of(const std::vector<float>& items, bool is_scalar = false);

inline Indices to_indices(const Integers& list) { return {list.begin(), list.end()}; }
/// The constant that a dimension has to be.
int64_t fixed_size(const Call& call, const Index& size, std::string_view what);

}  // namespace insitu::onnx
