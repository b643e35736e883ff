#include "ops/indexing.h"

#include "onnx/table.h"
#include "onnx/values.h"
#include "ops/formulas.h"
#include "ops/movement.h"
#include "ops/shape.h"
#include "ops/sorting.h"
#include "ops/unique.h"

namespace insitu::onnx {
namespace {

ops::Combiner scatter_combiner(Call& call) {
  if (call.opset() < 16) return {};
  const std::string_view name = call.choice("reduction", {"none", "add", "mul", "min", "max"});
  if (name == "none") return {};
  if (name == "add") return ScalarOp::Add;
  if (name == "mul") return ScalarOp::Mul;
  return name == "min" ? ScalarOp::Min : ScalarOp::Max;
}

ValueId import_scatter_elements(Call& call) {
  return ops::scatter_elements(call.builder(), call.input(0), call.input(1), call.input(2),
                               call.integer("axis", 0), scatter_combiner(call));
}

/// Without the attribute `axis`, some operators work on the flattened input.
std::pair<ValueId, int64_t> input_and_axis(Call& call) {
  const ValueId x = call.input(0);
  if (call.has("axis")) return {x, call.integer("axis")};
  return {ops::reshape(call.builder(), x, {product(call.builder().shape(x))}), 0};
}

ValueId import_compress(Call& call) {
  const auto [x, axis] = input_and_axis(call);
  return ops::compress(call.builder(), x, call.input(1, 1), axis);
}

Items import_unique(Call& call) {
  const auto [x, axis] = input_and_axis(call);
  // Elements that are distinct must stay so in the result's type.
  call.surroundings().keep_rounded(x);
  const ops::Distinct found =
      ops::distinct_slices(call.builder(), x, axis, call.flag("sorted", true));
  return {found.slices, found.first_positions, found.inverse, found.counts};
}

Items import_top_k(Call& call) {
  Builder& builder = call.builder();
  const ValueId x = call.input(0);
  const int64_t axis = call.integer("axis", -1);
  const Index& size = builder.shape(x)[ops::resolve_axis(builder, axis, builder.rank(x))];
  const Index k = call.opset() < 10 ? call.integer("k") : size_in(call, call.input(1), "k", size);
  call.ignore("sorted");
  const ops::TopK top = ops::top_k(builder, x, k, axis, call.flag("largest", true));
  return {top.values, top.indices};
}

ValueId import_tensor_scatter(Call& call) {
  Builder& builder = call.builder();
  const ValueId cache = call.input(0);
  const TensorType& type = builder.type(cache);
  const ValueId update = call.input(1, type.rank());
  ops::require_same_dtype(builder, {cache, update});
  const size_t axis = ops::resolve_axis(builder, call.integer("axis", -2), type.rank());
  if (axis == 0) call.fail("its axis cannot be that of the batch");
  Indices shape = builder.shape(update);
  for (size_t d = 0; d < shape.size(); ++d) {
    if (d != axis) ops::same_size(builder, shape[d], type.shape[d], "the cache and the update");
  }
  builder.require_at_most(shape[axis], type.shape[axis], "the update must fit in the cache");

  const Indices from = make_axes(shape);
  Scalar position = index_value(from[axis]);
  if (call.has_input(2)) {
    const ValueId starts = call.input(2, 1);
    ops::same_size(builder, builder.shape(starts)[0], shape[0], "the indices and the batch");
    position = position + cast(DType::I64, builder.at(starts, {from[0]}));
  }
  if (call.choice("mode", {"linear", "circular"}) == "circular") {
    position = ops::floor_mod(position, index_value(type.shape[axis]));
  }
  const Indices all = make_axes(type.shape);
  const Index row = Index::axis(type.shape[axis]);
  return builder.assemble(type, {{all, all, builder.at(cache, all)},
                                 {from,
                                  ops::replaced(from, axis, row),
                                  builder.at(update, from),
                                  {{row, position}},
                                  {axis}}});
}

ValueId import_reverse_sequence(Call& call) {
  Builder& builder = call.builder();
  const ValueId x = call.input(0);
  const ValueId lengths = call.input(1, 1);
  const Indices& shape = builder.shape(x);
  const std::vector<size_t> axes = ops::resolve_axes(
      builder, {call.integer("batch_axis", 1), call.integer("time_axis", 0)}, shape.size());
  const size_t batch = axes[0];
  const size_t time = axes[1];
  ops::same_size(builder, builder.shape(lengths)[0], shape[batch], "the lengths and the batch");
  return builder.compute(shape, [&](const Indices& i) {
    const Scalar length = cast(DType::I64, builder.at(lengths, {i[batch]}));
    const Scalar step = index_value(i[time]);
    return lookup(select(less(step, length), length - index_value(i[time] + 1), step), shape[time],
                  [&](const Index& from) { return builder.at(x, ops::replaced(i, time, from)); });
  });
}

}  // namespace

void add_indexing_operators(OperatorTable& table) {
  table.add("Gather", [](Call& call) {
    return ops::take(call.builder(), call.input(0), call.input(1), call.integer("axis", 0));
  });
  table.add("GatherElements", [](Call& call) {
    return ops::gather_elements(call.builder(), call.input(0), call.input(1),
                                call.integer("axis", 0));
  });
  table.add("GatherND", [](Call& call) {
    return ops::gather_nd(call.builder(), call.input(0), call.input(1),
                          call.integer("batch_dims", 0));
  });
  table.add("Scatter", import_scatter_elements);
  table.add("ScatterElements", import_scatter_elements);
  table.add("ScatterND", [](Call& call) {
    return ops::scatter_nd(call.builder(), call.input(0), call.input(1), call.input(2),
                           scatter_combiner(call));
  });
  table.add("TensorScatter", import_tensor_scatter);
  table.add("ReverseSequence", import_reverse_sequence);
  table.add("NonZero", [](Call& call) { return ops::nonzero(call.builder(), call.input(0)); });
  table.add("Compress", import_compress);
  table.add("Unique", import_unique);
  table.add("TopK", import_top_k).limits = "The result is always sorted.";
}

}  // namespace insitu::onnx
