#include "onnx/operators/blocks.h"

#include "ops/creation.h"

namespace insitu::onnx {

ValueIds as_tensors(const Call& call, const Items& items) {
  ValueIds values;
  for (const Item& item : items) values.push_back(call.as_tensor(item));
  return values;
}

bool is_one_tensor(const Item& item) {
  return std::holds_alternative<ValueId>(item) || std::holds_alternative<Stack>(item);
}

ValueIds tensors_in(const Call& call, const Items& items) {
  ValueIds values;
  for (const Item& item : items) {
    const auto* stack = std::get_if<Stack>(&item);
    values.push_back(stack != nullptr ? stack->rows : call.as_tensor(item));
  }
  return values;
}

Items with_tensors(const Items& kinds, const ValueIds& tensors) {
  Items items(tensors.begin(), tensors.end());
  for (size_t i = 0; i < kinds.size(); ++i) {
    if (std::holds_alternative<Stack>(kinds[i])) items[i] = Stack{tensors[i]};
  }
  return items;
}

ValueId as_condition(const Call& call, ValueId x) {
  Builder& builder = call.builder();
  if (builder.dtype(x) != DType::Bool) {
    call.fail("a condition must be bool, not {}", to_string(builder.dtype(x)));
  }
  return builder.rank(x) == 0 ? x : ops::full(builder, {}, call.only_element(x));
}

}  // namespace insitu::onnx
