#include "ops/loop.h"

#include "ops/creation.h"
#include "ops/shape.h"

namespace insitu::ops {

ValueIds counted_loop(Builder& builder, const Index& trips, const ValueIds& initial,
                      const std::function<ValueIds(const Index& trip, const ValueIds&)>& body) {
  const ValueId go_on = full(builder, {}, integer(DType::Bool, 1));
  ValueIds operands = {full(builder, {}, index_value(trips)), go_on};
  std::vector<TensorType> types = {builder.type(go_on)};
  for (const ValueId value : initial) {
    operands.push_back(value);
    types.push_back(builder.type(value));
  }
  const Index trip = builder.trip_size();
  Block block = build_block(builder, types, [&](const ValueIds& parameters) {
    ValueIds next = body(trip, {parameters.begin() + 1, parameters.end()});
    next.insert(next.begin(), parameters[0]);
    return next;
  });
  const ValueIds results =
      builder.add({.op = Loop{trip, std::move(block)}, .operands = operands}, types);
  return {results.begin() + 1, results.end()};
}

ValueId row_at(Builder& builder, ValueId x, size_t axis, const Index& position) {
  return builder.compute(removed(builder.shape(x), axis), [&](const Indices& i) {
    return builder.at(x, inserted(i, axis, position));
  });
}

ValueId with_row(Builder& builder, ValueId x, size_t axis, const Index& position, ValueId row) {
  const Indices all = make_axes(builder.shape(x));
  const Indices within = make_axes(removed(builder.shape(x), axis));
  return builder.assemble(builder.type(x),
                          {{all, all, builder.at(x, all)},
                           {within, inserted(within, axis, position), builder.at(row, within)}});
}

}  // namespace insitu::ops
