#include "ops/block.h"

#include <algorithm>

namespace insitu::ops {

Block build_block(Builder& builder, const std::vector<TensorType>& parameter_types,
                  const std::function<ValueIds(const ValueIds&)>& contents) {
  const ValueIds parameters = builder.begin_block(parameter_types);
  ValueIds results;
  try {
    results = contents(parameters);
  } catch (const Error&) {
    builder.end_block({});
    throw;
  }
  return builder.end_block(std::move(results));
}

void extend_block(Builder& builder, Block& block, const std::vector<TensorType>& parameter_types,
                  const std::function<ValueIds(const ValueIds&)>& contents) {
  Block more = build_block(builder, parameter_types, contents);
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

}  // namespace insitu::ops
