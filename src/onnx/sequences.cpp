#include "onnx/sequences.h"

#include "ops/block.h"
#include "ops/creation.h"
#include "ops/movement.h"

namespace insitu::onnx {
namespace {

/// The one dimension in which `x` may differ from the rows of a Stack, if there is any.
std::optional<size_t> differing_axis(Builder& builder, const Stack& stack, ValueId x) {
  ops::require_rank(builder, x, builder.rank(stack.rows) - 1, "a tensor for this sequence");
  std::optional<size_t> axis;
  for (size_t d = builder.rank(x); d-- > 0;) {
    if (!builder.is_required_equal(builder.shape(stack.rows)[d + 1], builder.shape(x)[d])) axis = d;
  }
  return axis;
}

Joined appended_to(Builder& builder, const Joined& joined, ValueId x) {
  ops::require_rank(builder, x, builder.rank(joined.whole), "a tensor for this sequence");
  const Indices shape =
      ops::replaced(builder.shape(joined.whole), joined.axis, builder.shape(x)[joined.axis]);
  const ValueId whole =
      ops::concat(builder, {joined.whole, ops::restate_shape(builder, x, shape, kRaggedSequence)},
                  static_cast<int64_t>(joined.axis));
  const ValueId end = ops::full(builder, {1}, index_value(builder.shape(whole)[joined.axis]));
  return {whole, ops::concat(builder, {joined.ends, end}, 0), joined.axis};
}

}  // namespace

std::optional<Index> held_length(const Builder& builder, const Item& item) {
  if (const auto* stack = std::get_if<Stack>(&item)) return builder.shape(stack->rows)[0];
  if (const auto* joined = std::get_if<Joined>(&item)) return builder.shape(joined->ends)[0];
  return {};
}

ValueId rows_of(Builder& builder, const Item& sequence) {
  if (const auto* stack = std::get_if<Stack>(&sequence)) return stack->rows;
  const auto& joined = std::get<Joined>(sequence);
  const Index length = builder.shape(joined.ends)[0];
  const Index total = builder.shape(joined.whole)[joined.axis];
  const Index each = builder.bind_size(
      ops::full(builder, {}, index_value(total) / index_value(max(length, 1))), total);
  const Scalar misplaced = reduce(ScalarOp::Add, {length}, [&](const Indices& i) {
    return cast(DType::I64, ~equal(builder.at(joined.ends, i), index_value((i[0] + 1) * each)));
  });
  builder.require_equal(builder.bind_size(ops::full(builder, {}, misplaced)), 0,
                        "the sequence's tensors must have one shape here, so none may differ");
  const Indices shape = ops::replaced(builder.shape(joined.whole), joined.axis, each);
  return builder.compute(ops::inserted(shape, 0, length), [&](const Indices& i) {
    const Index along = i[0] * each + i[joined.axis + 1];
    return builder.at(joined.whole, ops::replaced(ops::removed(i, 0), joined.axis, along));
  });
}

Joined joined_along(Builder& builder, const Stack& stack, size_t axis) {
  const Index length = builder.shape(stack.rows)[0];
  const Indices shape = ops::removed(builder.shape(stack.rows), 0);
  const ValueId whole = ops::reshape(builder, move_axis(builder, stack.rows, 0, axis),
                                     ops::replaced(shape, axis, length * shape[axis]));
  const ValueId ends = builder.compute(
      {length}, [&](const Indices& i) { return index_value((i[0] + 1) * shape[axis]); });
  return {whole, ends, axis};
}

Item appended(Builder& builder, const Item& sequence, ValueId x) {
  const auto* stack = std::get_if<Stack>(&sequence);
  if (stack == nullptr) return appended_to(builder, std::get<Joined>(sequence), x);
  if (const std::optional<size_t> axis = differing_axis(builder, *stack, x)) {
    return appended_to(builder, joined_along(builder, *stack, *axis), x);
  }
  return Stack{ops::concat(builder, {stack->rows, ops::expand_dims(builder, x, {0})}, 0)};
}

ValueId move_axis(Builder& builder, ValueId x, size_t from, size_t to) {
  ops::Axes order = ops::axes_from(0, builder.rank(x));
  order.erase(order.begin() + static_cast<int64_t>(from));
  order.insert(order.begin() + static_cast<int64_t>(to), static_cast<int64_t>(from));
  return ops::permute(builder, x, order);
}

Item held_like(Builder& builder, Item item, const Item& other) {
  if (const auto* found = std::get_if<ValueIds>(&item); found != nullptr && !found->empty()) {
    const ValueIds list = *found;
    item = Stack{ops::expand_dims(builder, list[0], {0})};
    for (size_t i = 1; i < list.size(); ++i) item = appended(builder, item, list[i]);
  }
  const auto* stack = std::get_if<Stack>(&item);
  const auto* joined = std::get_if<Joined>(&other);
  if (joined == nullptr || !held_length(builder, item)) return item;
  if (stack != nullptr && builder.rank(stack->rows) == builder.rank(joined->whole) + 1) {
    return joined_along(builder, *stack, joined->axis);
  }
  if (stack != nullptr || std::get<Joined>(item).axis != joined->axis) {
    builder.fail("{}", kRaggedSequence);
  }
  return item;
}

ValueIds tensors_in(const Call& call, const Items& items) {
  ValueIds values;
  for (const Item& item : items) {
    if (const auto* joined = std::get_if<Joined>(&item)) {
      values.insert(values.end(), {joined->whole, joined->ends});
    } else {
      const auto* stack = std::get_if<Stack>(&item);
      values.push_back(stack != nullptr ? stack->rows : call.as_tensor(item));
    }
  }
  return values;
}

Items with_tensors(const Items& kinds, const ValueIds& tensors) {
  Items items;
  auto next = tensors.begin();
  for (const Item& kind : kinds) {
    const ValueId first = *next++;
    if (const auto* joined = std::get_if<Joined>(&kind)) {
      items.emplace_back(Joined{first, *next++, joined->axis});
    } else if (std::holds_alternative<Stack>(kind)) {
      items.emplace_back(Stack{first});
    } else {
      items.emplace_back(first);
    }
  }
  items.insert(items.end(), next, tensors.end());
  return items;
}

}  // namespace insitu::onnx
