#include "onnx/operators/blocks.h"

#include "ops/creation.h"

namespace insitu::onnx {

ValueIds as_tensors(const Call& call, const Items& items) {
  ValueIds values;
  for (const Item& item : items) values.push_back(call.as_tensor(item));
  return values;
}

ValueId as_condition(const Call& call, ValueId x) {
  Builder& builder = call.builder();
  if (builder.dtype(x) != DType::Bool) {
    call.fail("a condition must be bool, not {}", to_string(builder.dtype(x)));
  }
  return builder.rank(x) == 0 ? x : ops::full(builder, {}, call.only_element(x));
}

}  // namespace insitu::onnx
