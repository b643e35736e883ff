#include "ops/loop.h"

#include <algorithm>

#include "onnx/operators/blocks.h"
#include "onnx/sequences.h"
#include "onnx/table.h"
#include "onnx/values.h"
#include "ops/creation.h"
#include "ops/growing_loop.h"
#include "ops/movement.h"
#include "ops/shape.h"

namespace insitu::onnx {
namespace {

constexpr int64_t kMaxUnrolledTrips = 4096;
/// Up to this many trips, an unrolled loop compiles about as soon as a rolled one.
constexpr int64_t kFewTrips = 32;
constexpr const char* kShapeChanges =
    "a stacked output, or a state of a Scan, must keep its shape from trip to trip";

using ops::TripBody;
using ops::types_of;

/// The body gives a carried tensor another shape, or the loop carries a sequence.
class ShapeChanges : public Error {
 public:
  explicit ShapeChanges(const Error& error) : Error(error) {}
};

/// The body gives a carried sequence in a more general form than it takes it in.
class FormChanges : public Error {
 public:
  FormChanges(const Error& error, size_t carried, Item given)
      : Error(error), position(carried), form(std::move(given)) {}

  size_t position;
  Item form;
};

/// A graph Loop in the making.
class LoopDraft {
 public:
  LoopDraft(Call& call, ValueIds initial, const TripBody& body)
      : call_(call), builder_(call.builder()), initial_(std::move(initial)) {
    loop_.trip = builder_.trip_size();
    const std::vector<TensorType> types = types_of(builder_, initial_);
    loop_.body = ops::build_block(builder_, types, [&](const ValueIds& carried) {
      ValueIds next = body(loop_.trip, carried);
      rows_.assign(next.begin() + std::ssize(carried), next.end());
      next.resize(carried.size());
      never_stops_ = next[0] == carried[0] || constant_real(builder_, next[0]) == 1.0;
      for (size_t i = 0; i < next.size(); ++i) {
        ops::require_same_dtype(builder_, {carried[i], next[i]});
        if (grows(types[i], builder_.type(next[i]))) call_.fail("{}", kShapeChanges);
        next[i] = ops::restate_shape(builder_, next[i], types[i].shape, kShapeChanges);
      }
      return next;
    });
  }

  bool has_rows() const { return !rows_.empty(); }
  /// Whether only the limit on trips can end it, once it has begun.
  bool never_stops() const { return never_stops_; }

  /// Gives the last value of each carried tensor.
  ValueIds run(ValueId most_trips) {
    ValueIds operands = initial_;
    operands.insert(operands.begin(), most_trips);
    return builder_.add({.op = std::move(loop_), .operands = operands},
                        types_of(builder_, initial_));
  }

  /// Runs it only to learn how many trips it makes.
  ValueId count_trips(ValueId most_trips) {
    carry_also({ops::full(builder_, {}, index_value(0))}, [&](const ValueIds&) {
      return ValueIds{ops::full(builder_, {}, index_value(loop_.trip + 1))};
    });
    return run(most_trips).back();
  }

  /// Also gives the stacked outputs. It must make exactly `trips` trips.
  ValueIds run_stacking(const Index& trips) {
    ValueIds stacks;
    for (const ValueId row : rows_) {
      Indices shape = builder_.shape(row);
      if (ops::uses_inner_size(loop_.body, shape)) {
        call_.fail(ErrorCode::Unsupported,
                   "a stacked output whose shape depends on data is not supported");
      }
      for (Index& size : shape) size = substitute(size, {loop_.trip}, {0});
      stacks.push_back(
          ops::full(builder_, ops::inserted(shape, 0, trips), number(builder_.dtype(row), 0)));
    }
    carry_also(stacks, [&](ValueIds next) {
      for (size_t i = 0; i < next.size(); ++i) {
        const Indices shape = ops::removed(builder_.shape(next[i]), 0);
        const ValueId row = ops::restate_shape(builder_, rows_[i], shape, kShapeChanges);
        next[i] = ops::with_row(builder_, next[i], 0, loop_.trip, row);
      }
      return next;
    });
    return run(ops::full(builder_, {}, index_value(trips)));
  }

 private:
  /// Growth by a symbolic size could be none, but that is not what the model means.
  bool grows(const TensorType& before, const TensorType& after) const {
    const Index growth =
        substitute(after.element_count() - before.element_count(), {loop_.trip}, {0});
    return provably_nonnegative(growth) && ops::at_ordinary_sizes(growth) > 0;
  }

  void carry_also(const ValueIds& initial, const std::function<ValueIds(const ValueIds&)>& step) {
    initial_.insert(initial_.end(), initial.begin(), initial.end());
    ops::extend_block(builder_, loop_.body, types_of(builder_, initial),
                      [&](const ValueIds& carried) {
                        ValueIds results = loop_.body.results;
                        for (const ValueId next : step(carried)) results.push_back(next);
                        return results;
                      });
  }

  Call& call_;
  Builder& builder_;
  ValueIds initial_;
  Loop loop_;
  ValueIds rows_;
  bool never_stops_ = false;
};

ValueId always(Builder& builder) { return ops::full(builder, {}, integer(DType::Bool, 1)); }

/// ONNX's Loop, as a graph Loop or unrolled.
class LoopImporter {
 public:
  explicit LoopImporter(Call& call)
      : call_(call), builder_(call.builder()), body_(call.graph("body")) {
    const Scalar limit =
        call.has_input(0) ? cast(DType::I64, call.scalar(0)) : identity(ScalarOp::Min, DType::I64);
    most_trips_ = ops::full(builder_, {}, max(limit, index_value(0)));
    initial_ = {call.has_input(1) ? as_condition(call, call.input(1)) : always(builder_)};
    for (size_t i = 2; i < call.input_count(); ++i) initial_.push_back(call.item(i));
    if (body_.inputs.size() != initial_.size() + 1 || body_.outputs.size() < initial_.size()) {
      call.fail("its body's inputs and outputs do not match its {} carried values",
                initial_.size() - 1);
    }
  }

  Items import() {
    Items results;
    try {
      results = roll_with_fixed_shapes();
    } catch (const ShapeChanges&) {
      results = import_changing();
    } catch (const NeedsInputValues&) {
      throw;
    } catch (const Error&) {
      std::optional<Items> unrolled = unroll(Ask::ForInputs);
      if (!unrolled) throw;
      results = std::move(*unrolled);
    }
    results.erase(results.begin());
    return results;
  }

 private:
  /// Whether the model may be compiled for the values of small inputs.
  enum class Ask : uint8_t { Nothing, ForInputs };

  /// Exporters declare these as scalars or as vectors of one element.
  ValueId as_declared(size_t input, const Scalar& value) {
    const auto& shape = body_.inputs[input].shape;
    return ops::full(builder_, Indices(shape && shape->size() == 1 ? 1 : 0, 1), value);
  }

  Items trip(const Index& number, Items carried) {
    carried[0] = as_declared(1, integer(DType::Bool, 1));
    carried.insert(carried.begin(), as_declared(0, index_value(number)));
    Items next = call_.inline_graph(body_, carried, number);
    // The specification ignores this in a loop with no first condition, but it is how exporters
    // write `break`.
    next[0] = as_condition(call_, call_.as_tensor(next[0]));
    return next;
  }

  Items roll_with_fixed_shapes() {
    const auto refuse = [&] { throw ShapeChanges(builder_.error(kShapeChanges)); };
    for (const Item& item : initial_) {
      if (!std::holds_alternative<ValueId>(item)) refuse();
    }
    const ValueIds initial = as_tensors(call_, initial_);
    return with_tensors(
        {}, roll(initial, [&](const Index& number, const ValueIds& carried) {
          ValueIds next = as_tensors(call_, trip(number, with_tensors({}, carried)));
          for (size_t i = 0; i < carried.size(); ++i) {
            const auto same = [&](const Index& a, const Index& b) {
              return builder_.is_required_equal(a, b);
            };
            if (!std::ranges::equal(builder_.shape(carried[i]), builder_.shape(next[i]), same))
              refuse();
          }
          return next;
        }));
  }

  /// Unrolling comes first where it needs only constants, since it keeps every size known.
  Items import_changing() {
    call_.restore_origin();
    if (known(most_trips_, Ask::Nothing).value_or(0) > kFewTrips && rolls_with_known_sizes())
      return roll_growing();
    bool unrolls = false;
    ops::build_block(builder_, {}, [&](const ValueIds&) {
      unrolls = unroll(Ask::Nothing).has_value();
      return ValueIds();
    });
    if (std::optional<Items> unrolled = unrolls ? unroll(Ask::Nothing) : std::nullopt)
      return *unrolled;
    try {
      return roll_growing();
    } catch (const NeedsInputValues&) {
      throw;
    } catch (const Error& error) {
      if (std::optional<Items> unrolled = unroll(Ask::ForInputs)) return *unrolled;
      if (std::optional<Items> rolled = roll_testing_shapes()) return *rolled;
      throw Error(error.message() + builder_.remedy_for(most_trips_), error.place(), error.code());
    }
  }

  /// Whether rolling the loop would tell as much about its results as unrolling it does.
  bool rolls_with_known_sizes() {
    bool is_known = true;
    ops::build_block(builder_, {}, [&](const ValueIds&) {
      try {
        const Items results = roll_growing();
        Indices sizes;
        for (const ValueId result : tensors_in(call_, results)) {
          for (const Index& extent : builder_.shape(result)) collect_sizes(extent, sizes);
        }
        const auto is_ragged = [](const Item& item) {
          return std::holds_alternative<Joined>(item);
        };
        const auto is_given = [&](const Index& size) {
          return call_.surroundings().is_input_size(size);
        };
        is_known = std::ranges::none_of(results, is_ragged) && std::ranges::all_of(sizes, is_given);
      } catch (const Error&) {
        is_known = false;
      }
      return ValueIds();
    });
    call_.restore_origin();
    return is_known;
  }

  /// For a body that needs fixed sizes, and may keep them though that is not evident.
  std::optional<Items> roll_testing_shapes() {
    try {
      return with_tensors(
          {}, roll(as_tensors(call_, initial_), [&](const Index& number, const ValueIds& carried) {
            return as_tensors(call_, trip(number, with_tensors({}, carried)));
          }));
    } catch (const Error&) {
      return {};
    }
  }

  /// No rows, of the type that a trip adds to the sequence that is carried at `position`.
  Stack empty_stack(size_t position) {
    const Index trip_number = builder_.trip_size();
    const Block block = ops::build_block(builder_, {}, [&](const ValueIds&) {
      const Item next = held_like(builder_, trip(trip_number, initial_)[position], {});
      if (const auto* joined = std::get_if<Joined>(&next)) return ValueIds{joined->whole};
      if (const auto* stack = std::get_if<Stack>(&next))
        return ValueIds{ops::row_at(builder_, stack->rows, 0, 0)};
      call_.fail("no trip adds to a sequence that it carries");
    });
    Indices shape = builder_.shape(block.results[0]);
    int varying = 0;
    for (Index& size : shape) {
      if (!size.uses(trip_number) && !ops::uses_inner_size(block, {size})) continue;
      size = 0;
      if (++varying > 1) call_.fail("{}", kRaggedSequence);
    }
    const Scalar zero = number(builder_.dtype(block.results[0]), 0);
    return {ops::full(builder_, ops::inserted(shape, 0, 0), zero)};
  }

  Items roll_growing() {
    Items initial = initial_;
    for (size_t i = 0; i < initial.size(); ++i) {
      const auto* list = std::get_if<ValueIds>(&initial_[i]);
      initial[i] =
          list != nullptr && list->empty() ? empty_stack(i) : held_like(builder_, initial_[i], {});
    }
    while (true) {
      try {
        return roll_growing(initial);
      } catch (const FormChanges& change) {
        initial[change.position] = held_like(builder_, initial[change.position], change.form);
      }
    }
  }

  Items roll_growing(const Items& kinds) {
    const ValueIds initial = tensors_in(call_, kinds);
    const TripBody body = [&](const Index& number, const ValueIds& carried) {
      Items next = trip(number, with_tensors(kinds, carried));
      for (size_t i = 0; i < kinds.size(); ++i) {
        next[i] = held_like(builder_, next[i], kinds[i]);
        if (next[i].index() == kinds[i].index()) continue;
        const Error error = builder_.error("a carried value changes its kind");
        if (std::holds_alternative<Stack>(kinds[i]) && std::holds_alternative<Joined>(next[i])) {
          throw FormChanges(error, i, next[i]);
        }
        throw Error(error);
      }
      return tensors_in(call_, next);
    };
    const ValueIds results = ops::growing_loop(
        builder_, most_trips_from(initial[0]), initial, body,
        [&](const ValueIds& first, const TripBody& padded) {
          return LoopDraft(call_, first, padded).run(most_trips_);
        },
        [&](const ValueIds& first, const TripBody& padded) { return roll(first, padded); });
    return with_tensors(kinds, results);
  }

  Scalar most_trips_from(ValueId first_condition) const {
    return select(builder_.at(first_condition, {}), builder_.at(most_trips_, {}), index_value(0));
  }

  ValueIds roll(const ValueIds& initial, const TripBody& body) {
    LoopDraft draft(call_, initial, body);
    if (!draft.has_rows()) return draft.run(most_trips_);
    if (draft.never_stops())
      return draft.run_stacking(as_size(builder_, most_trips_from(initial[0])));
    // The stacks must be sized before they are filled, so the loop runs twice.
    const Index trips = builder_.bind_size(draft.count_trips(most_trips_));
    return LoopDraft(call_, initial, body).run_stacking(trips);
  }

  std::optional<double> known(ValueId value, Ask ask) {
    const std::optional<double> found = constant_real(builder_, value);
    if (!found && ask == Ask::ForInputs) prefer_known(call_, value, "count of trips");
    return found;
  }

  /// Gives nothing unless the count of trips is known and modest.
  std::optional<Items> unroll(Ask ask) {
    call_.restore_origin();
    const std::optional<double> limit = known(most_trips_, ask);
    if (!limit) return {};
    Items carried = initial_;
    std::vector<ValueIds> rows(body_.outputs.size() - carried.size());
    for (int64_t number = 0; static_cast<double>(number) < *limit; ++number) {
      const std::optional<double> go_on = known(call_.as_tensor(carried[0]), ask);
      if (go_on == 0.0) break;
      if (!go_on || number == kMaxUnrolledTrips) return {};
      carried = trip(number, carried);
      for (size_t i = 0; i < rows.size(); ++i) {
        rows[i].push_back(call_.as_tensor(carried[initial_.size() + i]));
      }
      carried.resize(initial_.size());
    }
    for (const ValueIds& parts : rows) {
      if (parts.empty()) return {};
      carried.emplace_back(ops::stack(builder_, parts, 0));
    }
    return carried;
  }

  Call& call_;
  Builder& builder_;
  const GraphProto& body_;
  ValueId most_trips_;
  Items initial_;
};

struct ScanInput {
  ValueId value;
  size_t axis = 0;
  bool reverse = false;
};

/// `body` takes the trip, the states and a row of each input, and gives the states and a row of
/// each output.
ValueIds scan_rows(Call& call, ValueIds states, const std::vector<ScanInput>& inputs,
                   const TripBody& body) {
  Builder& builder = call.builder();
  Index trips = builder.shape(inputs[0].value)[inputs[0].axis];
  for (const ScanInput& input : inputs) {
    trips = ops::same_size(builder, trips, builder.shape(input.value)[input.axis],
                           "the lengths of the scanned inputs");
  }
  states.insert(states.begin(), always(builder));
  LoopDraft draft(call, states, [&](const Index& trip, const ValueIds& carried) {
    ValueIds arguments(carried.begin() + 1, carried.end());
    for (const auto& [value, axis, reverse] : inputs) {
      arguments.push_back(ops::row_at(builder, value, axis, reverse ? trips - 1 - trip : trip));
    }
    ValueIds next = body(trip, arguments);
    next.insert(next.begin(), carried[0]);
    return next;
  });
  const ValueIds results = draft.run_stacking(trips);
  return {results.begin() + 1, results.end()};
}

Integers list_or_zeros(Call& call, const char* name, size_t length) {
  Integers list = call.has(name) ? call.integers(name) : Integers(length);
  if (list.size() != length) call.fail("{} needs {} entries, not {}", name, length, list.size());
  return list;
}

/// Scan without a batch dimension, or for the entry `batch` of one.
ValueIds scan_one(Call& call, const ValueIds& operands, const Index& batch = 0) {
  Builder& builder = call.builder();
  const GraphProto& body = call.graph("body");
  const auto scanned = static_cast<size_t>(call.positive("num_scan_inputs"));
  if (scanned > operands.size() || body.outputs.size() + scanned < operands.size()) {
    call.fail("its inputs and its body do not match {} scanned inputs", scanned);
  }
  const size_t states = operands.size() - scanned;
  const Integers axes = list_or_zeros(call, "scan_input_axes", scanned);
  const Integers directions =
      list_or_zeros(call, call.opset() < 9 ? "directions" : "scan_input_directions", scanned);
  std::vector<ScanInput> inputs;
  for (size_t i = 0; i < scanned; ++i) {
    const ValueId x = operands[states + i];
    inputs.push_back({x, ops::resolve_axis(builder, axes[i], builder.rank(x)), directions[i] != 0});
  }
  const ValueIds initial(operands.begin(), operands.begin() + static_cast<int64_t>(states));
  const Index first_trip = batch * builder.shape(inputs[0].value)[inputs[0].axis];
  ValueIds results =
      scan_rows(call, initial, inputs, [&](const Index& trip, const ValueIds& arguments) {
        return as_tensors(
            call, call.inline_graph(body, {arguments.begin(), arguments.end()}, first_trip + trip));
      });

  const size_t stacked = results.size() - states;
  const Integers output_axes = list_or_zeros(call, "scan_output_axes", stacked);
  const Integers output_directions = list_or_zeros(call, "scan_output_directions", stacked);
  for (size_t i = 0; i < stacked; ++i) {
    ValueId& result = results[states + i];
    if (output_directions[i] != 0) result = ops::flip(builder, result, {0});
    const size_t axis = ops::resolve_axis(builder, output_axes[i], builder.rank(result));
    ops::Axes order = ops::axes_from(1, builder.rank(result));
    order.insert(order.begin() + static_cast<int64_t>(axis), 0);
    if (axis != 0) result = ops::permute(builder, result, order);
  }
  return results;
}

Items import_scan(Call& call) {
  ValueIds results;
  if (call.opset() >= 9) {
    results = scan_one(call, call.all_inputs());
  } else {  // Every input and output had a batch dimension first.
    if (call.has_input(0)) call.fail(ErrorCode::Unsupported, "sequence_lens is not supported");
    std::vector<ScanInput> batches;
    for (size_t i = 1; i < std::max<size_t>(call.input_count(), 2); ++i) {
      ops::require_min_rank(call.builder(), call.input(i), 1, "each input");
      batches.push_back({call.input(i)});
    }
    results = scan_rows(call, {}, batches, [&](const Index& batch, const ValueIds& entry) {
      return scan_one(call, entry, batch);
    });
  }
  return {results.begin(), results.end()};
}

}  // namespace

void add_loop_operators(OperatorTable& table) {
  table.add("Loop", [](Call& call) { return LoopImporter(call).import(); }).limits =
      "One that carries a sequence, or a tensor that changes shape, can be unrolled if its count "
      "is "
      "a constant of at most 4,096 trips. Otherwise the tensor must keep its rank, and the "
      "sequence's tensors may differ in one dimension. One that has scan outputs and may stop "
      "early runs "
      "twice.";
  table.add("Scan", import_scan).limits = "`sequence_lens` of opset 8 is refused.";
}

}  // namespace insitu::onnx
