#pragma once

#include "onnx/call.h"

/// Sequences whose length is not fixed, held in tensors so that they can pass through blocks.
namespace insitu::onnx {

constexpr const char* kRaggedSequence =
    "the tensors of a sequence whose length is not fixed may differ in only one dimension";

/// The length of a Stack or a Joined, and otherwise nothing.
std::optional<Index> held_length(const Builder& builder, const Item& item);

/// The rows of a Stack or a Joined. The call fails if the tensors of a Joined do differ.
ValueId rows_of(Builder& builder, const Item& sequence);
/// The tensors of a Stack, joined along `axis`.
Joined joined_along(Builder& builder, const Stack& stack, size_t axis);
/// A Stack or a Joined, with `x` at its end. A Stack that `x` does not fit becomes a Joined.
Item appended(Builder& builder, const Item& sequence, ValueId x);
/// `x`, with dimension `from` moved so that it becomes dimension `to`.
ValueId move_axis(Builder& builder, ValueId x, size_t from, size_t to);

/// A list that is not empty, or a Stack, in the more general of its own form and that of `other`.
/// Anything else stays as it is.
Item held_like(Builder& builder, Item item, const Item& other);
/// The tensors that hold these items, and the same kinds of items again from other tensors.
/// Tensors that are left over become items of their own.
ValueIds tensors_in(const Call& call, const Items& items);
Items with_tensors(const Items& kinds, const ValueIds& tensors);

}  // namespace insitu::onnx
