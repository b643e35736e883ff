#include "onnx/operators/blocks.h"

#include <algorithm>

#include "ops/creation.h"
#include "ops/loop.h"

namespace insitu::onnx {

void extend_block(Builder& builder, Block& block, const std::vector<TensorType>& parameter_types,
                  const std::function<ValueIds(const ValueIds&)>& contents) {
  Block more = ops::build_block(builder, parameter_types, contents);
  block.parameters.insert(block.parameters.end(), more.parameters.begin(), more.parameters.end());
  std::move(more.nodes.begin(), more.nodes.end(), std::back_inserter(block.nodes));
  block.results = std::move(more.results);
}

bool uses_inner_size(const Block& block, const Indices& shape) {
  return std::any_of(block.nodes.begin(), block.nodes.end(), [&](const Node& node) {
    const auto* bind = std::get_if<BindSize>(&node.op);
    return bind != nullptr && std::any_of(shape.begin(), shape.end(),
                                          [&](const Index& size) { return size.uses(bind->size); });
  });
}

ValueId restate_shape(Builder& builder, ValueId x, const Indices& shape, const char* message) {
  if (builder.shape(x) == shape) return x;
  if (builder.rank(x) != shape.size()) builder.fail("{}", message);
  for (size_t d = 0; d < shape.size(); ++d) {
    builder.require_equal(builder.shape(x)[d], shape[d], message);
  }
  return builder.compute(shape, [&](const Indices& i) { return builder.at(x, i); });
}

int64_t at_ordinary_sizes(const Index& x) {
  static constexpr int64_t kOrdinarySize = 128;
  return evaluate(x, [](const AtomNode& size) {
    return std::min(kOrdinarySize, size.at_most.value_or(kOrdinarySize));
  });
}

std::vector<TensorType> types_of(const Builder& builder, const ValueIds& values) {
  std::vector<TensorType> types;
  for (const ValueId value : values) types.push_back(builder.type(value));
  return types;
}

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
