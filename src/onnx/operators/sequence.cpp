#include "onnx/operators/blocks.h"
#include "onnx/sequences.h"
#include "onnx/table.h"
#include "onnx/values.h"
#include "ops/creation.h"
#include "ops/elementwise.h"
#include "ops/indexing.h"
#include "ops/loop.h"
#include "ops/movement.h"
#include "ops/reduction.h"
#include "ops/shape.h"

// Sequences and optionals exist only while the model is imported, as lists of tensors or in the
// forms of onnx/sequences.h.
namespace insitu::onnx {
namespace {

constexpr int64_t kMaxSequenceLength = 1 << 16;

/// The position that input `input` gives, in [0, limit].
int64_t sequence_position(Call& call, size_t input, const ValueIds& sequence, int64_t limit) {
  const int64_t given = known_integer(call, call.input(input), "position");
  const int64_t position = given < 0 ? given + std::ssize(sequence) : given;
  if (position < 0 || position > limit) {
    call.fail("position {} is outside a sequence of {}", given, sequence.size());
  }
  return position;
}

/// The rows of the first input, unless that is a list.
std::optional<ValueId> stacked_input(Call& call) {
  const Item item = call.item(0);
  if (!held_length(call.builder(), item)) return {};
  return rows_of(call.builder(), item);
}

/// The position that input `input` gives in a Stack of `length`, in [0, limit].
Index stack_position(Call& call, size_t input, const Index& length, const Index& limit) {
  const Scalar given = cast(DType::I64, call.scalar(input));
  const Index position = as_size(
      call.builder(), select(less(given, index_value(0)), given + index_value(length), given));
  call.builder().require_at_most(position, limit, "the position is outside the sequence");
  return position;
}

ValueId rows_between(Builder& builder, ValueId rows, const Index& first, const Index& end) {
  return builder.compute(ops::replaced(builder.shape(rows), 0, end - first), [&](const Indices& i) {
    return builder.at(rows, ops::replaced(i, 0, first + i[0]));
  });
}

Stack insert_into_stack(Call& call, ValueId rows) {
  Builder& builder = call.builder();
  const Index length = builder.shape(rows)[0];
  const ValueId row = ops::expand_dims(
      builder,
      ops::restate_shape(
          builder, call.input(1), ops::removed(builder.shape(rows), 0),
          "a tensor that goes into the middle of a sequence must have the shape of the others"),
      {0});
  const Index at = stack_position(call, 2, length, length);
  return {ops::concat(
      builder, {rows_between(builder, rows, 0, at), row, rows_between(builder, rows, at, length)},
      0)};
}

Stack erase_from_stack(Call& call, ValueId rows) {
  Builder& builder = call.builder();
  const Index length = builder.shape(rows)[0];
  builder.require_at_most(1, length, "the sequence is empty");
  const Index at = call.has_input(1) ? stack_position(call, 1, length, length - 1) : length - 1;
  return {ops::concat(
      builder, {rows_between(builder, rows, 0, at), rows_between(builder, rows, at + 1, length)},
      0)};
}

ValueId concat_held(Call& call, const Item& sequence, const Index& length) {
  Builder& builder = call.builder();
  builder.require_at_most(1, length, "the sequence is empty");
  const bool new_axis = call.flag("new_axis");
  const auto* joined = std::get_if<Joined>(&sequence);
  if (joined != nullptr && !new_axis &&
      ops::resolve_axis(builder, call.integer("axis"), builder.rank(joined->whole)) ==
          joined->axis) {
    return joined->whole;
  }
  const ValueId rows = rows_of(builder, sequence);
  const size_t axis =
      ops::resolve_axis(builder, call.integer("axis"), builder.rank(rows) - (new_axis ? 0 : 1));
  return new_axis ? move_axis(builder, rows, 0, axis) : joined_along(builder, {rows}, axis).whole;
}

ValueId joined_at(Call& call, const Joined& joined) {
  Builder& builder = call.builder();
  const Index length = builder.shape(joined.ends)[0];
  const Index total = builder.shape(joined.whole)[joined.axis];
  const Index at = stack_position(call, 1, length, length - 1);
  const Scalar before = builder.at(joined.ends, {max(at - 1, 0)});
  const Index first = as_size(
      builder, select(equal(index_value(at), index_value(0)), index_value(0), before), total);
  const Index size = as_size(builder, builder.at(joined.ends, {at}) - index_value(first), total);
  const Indices shape = ops::replaced(builder.shape(joined.whole), joined.axis, size);
  return builder.compute(shape, [&](const Indices& i) {
    return builder.at(joined.whole, ops::replaced(i, joined.axis, first + i[joined.axis]));
  });
}

ValueId import_sequence_at(Call& call) {
  Builder& builder = call.builder();
  if (const Item item = call.item(0); std::holds_alternative<Joined>(item)) {
    return joined_at(call, std::get<Joined>(item));
  }
  if (const std::optional<ValueId> rows = stacked_input(call)) {
    return ops::take(builder, *rows, ops::full(builder, {}, call.scalar(1)), 0);
  }
  const ValueIds sequence = call.sequence(0);
  const std::vector<TensorType> types = ops::types_of(builder, sequence);
  const bool uniform = !types.empty() && types == std::vector(types.size(), types[0]);
  if (uniform && !constant_real(builder, call.input(1))) {
    return ops::take(builder, ops::stack(builder, sequence, 0),
                     ops::full(builder, {}, call.scalar(1)), 0);
  }
  return sequence[sequence_position(call, 1, sequence, std::ssize(sequence) - 1)];
}

Items import_sequence_insert(Call& call) {
  if (held_length(call.builder(), call.item(0)) && !call.has_input(2)) {
    return {appended(call.builder(), call.item(0), call.input(1))};
  }
  if (const std::optional<ValueId> rows = stacked_input(call))
    return {insert_into_stack(call, *rows)};
  ValueIds sequence = call.sequence(0);
  const int64_t end = std::ssize(sequence);
  const int64_t position = call.has_input(2) ? sequence_position(call, 2, sequence, end) : end;
  sequence.insert(sequence.begin() + position, call.input(1));
  return {sequence};
}

Items import_sequence_erase(Call& call) {
  if (const std::optional<ValueId> rows = stacked_input(call))
    return {erase_from_stack(call, *rows)};
  ValueIds sequence = call.sequence(0);
  if (sequence.empty()) call.fail("the sequence is empty");
  const int64_t last = std::ssize(sequence) - 1;
  const int64_t position = call.has_input(1) ? sequence_position(call, 1, sequence, last) : last;
  sequence.erase(sequence.begin() + position);
  return {sequence};
}

/// `x` in as many parts as the vector `sizes` has entries, whatever that count is.
Joined split_by_sizes(Builder& builder, ValueId x, size_t axis, ValueId sizes) {
  sizes = ops::cast(builder, sizes, DType::I64);
  const Indices& count = builder.shape(sizes);
  const Index& whole = builder.shape(x)[axis];
  const auto size = [&](const Indices& i) { return builder.at(sizes, i); };
  // Sizes that are each at most the whole cannot wrap as they are added up.
  const Scalar strays = reduce(ScalarOp::Add, count, [&](const Indices& i) {
    return cast(DType::I64, less(size(i), index_value(0)) | less(index_value(whole), size(i)));
  });
  const Scalar misses = ~equal(reduce(ScalarOp::Add, count, size), index_value(whole));
  builder.require_equal(
      as_size(builder, min(strays + cast(DType::I64, misses), index_value(1)), 1), 0,
      fmt::format("the parts must not be negative, and must add up to dimension {}", axis));
  return {x, ops::cumulative(builder, ScalarOp::Add, sizes, {}), axis};
}

/// `x` in parts of `step`, of which the last may be shorter.
Joined split_by_step(Builder& builder, ValueId x, size_t axis, const Index& step) {
  builder.require_at_most(1, step, "the size of the parts must be positive");
  const Index& whole = builder.shape(x)[axis];
  const ValueId ends = builder.compute({ceil_div(whole, step)}, [&](const Indices& i) {
    return index_value(min((i[0] + 1) * step, whole));
  });
  return {x, ends, axis};
}

Items import_split_to_sequence(Call& call) {
  Builder& builder = call.builder();
  const ValueId x = call.input(0);
  const int64_t axis = call.integer("axis", 0);
  const bool keeps_axis = call.flag("keepdims", true) || call.has_input(1);
  const size_t along = ops::resolve_axis(builder, axis, builder.rank(x));
  if (call.has_input(1) && builder.rank(call.input(1)) > 0) {
    if (!builder.shape(call.input(1, 1))[0].is_constant())
      return {split_by_sizes(builder, x, along, call.integer_input(1))};
    return {ops::split(builder, x, axis, sizes_in(call, call.input(1), "sizes"))};
  }
  const Index size = call.has_input(1) ? size_in(call, call.input(1), "size") : 1;
  const Index& extent = builder.shape(x)[along];
  if (size == 1 && !extent.is_constant()) {
    const ValueId rows = move_axis(builder, x, along, 0);
    return {Stack{keeps_axis ? ops::expand_dims(builder, rows, {static_cast<int64_t>(along) + 1})
                             : rows}};
  }
  if (!extent.is_constant() || !size.is_constant()) return {split_by_step(builder, x, along, size)};
  const int64_t whole = extent.constant_term();
  const int64_t step = size.constant_term();
  if (step < 1 || whole / step > kMaxSequenceLength) {
    call.fail("{} elements cannot be split into parts of {}", whole, step);
  }
  Indices sizes;
  for (int64_t left = whole; left > 0; left -= step) sizes.emplace_back(std::min(left, step));
  ValueIds parts = ops::split(builder, x, axis, sizes);
  for (ValueId& part : parts) {
    if (!keeps_axis) part = ops::squeeze(builder, part, ops::Axes{axis});
  }
  return {parts};
}

ValueId import_concat_from_sequence(Call& call) {
  if (const std::optional<Index> length = held_length(call.builder(), call.item(0))) {
    return concat_held(call, call.item(0), *length);
  }
  const ValueIds parts = call.sequence(0);
  if (parts.empty()) call.fail("the sequence is empty");
  return (call.flag("new_axis") ? ops::stack : ops::concat)(call.builder(), parts,
                                                            call.integer("axis"));
}

Items import_sequence_map(Call& call) {
  const GraphProto& body = call.graph("body");
  const size_t length = call.sequence(0).size();
  Items inputs;
  for (size_t i = 0; i < call.input_count(); ++i) inputs.push_back(call.item(i));
  std::vector<ValueIds> results(body.outputs.size());
  for (size_t position = 0; position < length; ++position) {
    Items arguments = inputs;
    for (Item& argument : arguments) {
      const auto* sequence = std::get_if<ValueIds>(&argument);
      if (sequence == nullptr) continue;
      if (sequence->size() != length) call.fail("its sequences differ in length");
      const ValueId element = (*sequence)[position];
      argument = element;
    }
    const ValueIds outputs =
        as_tensors(call, call.inline_graph(body, arguments, static_cast<int64_t>(position)));
    for (size_t i = 0; i < outputs.size(); ++i) results[i].push_back(outputs[i]);
  }
  return {results.begin(), results.end()};
}

}  // namespace

void add_sequence_operators(OperatorTable& table) {
  table.add("SequenceEmpty", [](Call& call) {
    call.dtype("dtype", DType::F32);
    return Items{ValueIds()};
  });
  table.add("SequenceConstruct", [](Call& call) { return Items{call.all_inputs()}; });
  table.add("SequenceLength", [](Call& call) {
    const std::optional<Index> held = held_length(call.builder(), call.item(0));
    const Index length = held ? *held : std::ssize(call.sequence(0));
    return ops::from_indices(call.builder(), {length}, {});
  });
  table.add("SequenceAt", import_sequence_at);
  table.add("SequenceInsert", import_sequence_insert);
  table.add("SequenceErase", import_sequence_erase);
  table.add("SequenceMap", import_sequence_map).limits = "The length must be fixed.";
  table.add("SplitToSequence", import_split_to_sequence);
  table.add("ConcatFromSequence", import_concat_from_sequence);
  table.add("Optional", [](Call& call) {
    call.ignore("type");
    return Items{call.item(0)};
  });
  table.add("OptionalHasElement", [](Call& call) {
    const bool present = !std::holds_alternative<std::monostate>(call.item(0));
    return ops::full(call.builder(), {}, integer(DType::Bool, present ? 1 : 0));
  });
  table.add("OptionalGetElement", [](Call& call) {
    if (!call.has_input(0)) call.fail("the optional is empty");
    return Items{call.item(0)};
  });
}

}  // namespace insitu::onnx
