#include <algorithm>
#include <cctype>

#include "onnx/table.h"
#include "onnx/values.h"
#include "ops/creation.h"
#include "ops/elementwise.h"
#include "ops/formulas.h"
#include "ops/linear_algebra.h"
#include "ops/loop.h"
#include "ops/movement.h"
#include "ops/shape.h"

namespace insitu::onnx {
namespace {

using Activation = std::function<Scalar(const Scalar&)>;

/// Hands out `activation_alpha` or `activation_beta` to the activations that take one.
class ParameterQueue {
 public:
  explicit ParameterQueue(std::vector<float> values) : values_(std::move(values)) {}
  double take(double otherwise) { return next_ < values_.size() ? values_[next_++] : otherwise; }

 private:
  std::vector<float> values_;
  size_t next_ = 0;
};

Activation named_activation(const Call& call, std::string name, ParameterQueue& alphas,
                            ParameterQueue& betas) {
  using ops::like;
  for (char& letter : name) letter = static_cast<char>(std::tolower(static_cast<uint8_t>(letter)));
  if (name == "relu") return ops::relu;
  if (name == "sigmoid") return ops::sigmoid;
  if (name == "softplus") return ops::softplus;
  if (name == "tanh") return [](const Scalar& x) { return unary(ScalarOp::Tanh, x); };
  if (name == "softsign") return [](const Scalar& x) { return x / (like(x, 1) + max(x, -x)); };
  if (name == "elu") return [a = alphas.take(1)](const Scalar& x) { return ops::elu(x, a); };
  if (name == "leakyrelu") {
    return [a = alphas.take(0.01)](const Scalar& x) { return ops::leaky_relu(x, like(x, a)); };
  }
  if (name == "thresholdedrelu") {
    return [a = alphas.take(1)](const Scalar& x) {
      return select(less(like(x, a), x), x, like(x, 0));
    };
  }
  if (name == "hardsigmoid") {
    return [a = alphas.take(0.2), b = betas.take(0.5)](const Scalar& x) {
      return ops::hard_sigmoid(x, a, b);
    };
  }
  if (name == "affine") {
    return [a = alphas.take(1), b = betas.take(0)](const Scalar& x) {
      return like(x, a) * x + like(x, b);
    };
  }
  if (name == "scaledtanh") {
    return [a = alphas.take(1), b = betas.take(1)](const Scalar& x) {
      return like(x, a) * unary(ScalarOp::Tanh, like(x, b) * x);
    };
  }
  call.fail("the activation '{}' is not known", name);
}

/// One direction of a recurrent layer at one step. States are [batch, hidden].
struct CellStep {
  Call& call;
  Builder& builder;
  Index hidden;
  int64_t direction;
  Index time;
  std::span<const Activation> activations;
  std::optional<double> clip;
  ValueId projected;   ///< [time, batch, gates * hidden]: the input's share, with its bias.
  ValueId recurrence;  ///< [gates * hidden, hidden].
  ValueId recurrence_bias;

  /// The states' share of the gates [first, first + count).
  ValueId recur(ValueId state, int64_t first, int64_t count) const {
    const ops::Span rows{hidden * first, hidden * count};
    const ValueId weight = ops::crop(builder, recurrence, {rows, {0, hidden}});
    return ops::binary(builder, ScalarOp::Add,
                       ops::matmul(builder, state, weight, {.transpose_b = true}),
                       ops::crop(builder, recurrence_bias, {rows}));
  }
  Scalar from_input(const Indices& i, int64_t gate) const {
    return builder.at(projected, {time, i[0], i[1] + hidden * gate});
  }
  Scalar both_shares(ValueId recurred, const Indices& i, int64_t gate) const {
    return from_input(i, gate) + builder.at(recurred, {i[0], i[1] + hidden * gate});
  }
  Scalar activate(size_t which, const Scalar& x) const {
    return activations[which](clip ? ops::clip(x, ops::like(x, -*clip), ops::like(x, *clip)) : x);
  }
};

struct Cell {
  int64_t gates;
  size_t states;
  std::vector<std::string> activations;
  ValueIds (*advance)(const CellStep&, const ValueIds& states);
};

ValueIds advance_plain(const CellStep& step, const ValueIds& states) {
  const ValueId recurred = step.recur(states[0], 0, 1);
  return {step.builder.compute(step.builder.shape(states[0]), [&](const Indices& i) {
    return step.activate(0, step.both_shares(recurred, i, 0));
  })};
}

/// The gates are: update, reset, candidate.
ValueIds advance_gru(const CellStep& step, const ValueIds& states) {
  Builder& builder = step.builder;
  const Indices& shape = builder.shape(states[0]);
  const bool resets_after = step.call.flag("linear_before_reset");
  const ValueId recurred = step.recur(states[0], 0, resets_after ? 3 : 2);
  const auto gate = [&](const Indices& i, int64_t which) {
    return step.activate(0, step.both_shares(recurred, i, which));
  };
  ValueId of_reset_state;
  if (!resets_after) {
    const ValueId reset = builder.compute(
        shape, [&](const Indices& i) { return gate(i, 1) * builder.at(states[0], i); });
    of_reset_state = step.recur(reset, 2, 1);
  }
  return {builder.compute(shape, [&](const Indices& i) {
    const Scalar memory = resets_after
                              ? gate(i, 1) * builder.at(recurred, {i[0], i[1] + step.hidden * 2})
                              : builder.at(of_reset_state, i);
    const Scalar candidate = step.activate(1, step.from_input(i, 2) + memory);
    const Scalar update = gate(i, 0);
    return (ops::like(update, 1) - update) * candidate + update * builder.at(states[0], i);
  })};
}

/// The gates are: input, output, forget, candidate.
ValueIds advance_lstm(const CellStep& step, const ValueIds& states) {
  Builder& builder = step.builder;
  const Indices& shape = builder.shape(states[0]);
  std::optional<ValueId> peepholes = step.call.optional_input(7);
  if (peepholes) {
    const Index& directions = builder.shape(step.call.input(1))[0];
    peepholes = ops::broadcast_to(builder, *peepholes, {directions, step.hidden * 3});
  }
  const ValueId recurred = step.recur(states[0], 0, 4);
  const auto gate = [&](const Indices& i, int64_t which, ValueId cell) {
    const Scalar sum = step.both_shares(recurred, i, which);
    if (!peepholes) return step.activate(0, sum);
    const Scalar weight = builder.at(*peepholes, {step.direction, i[1] + step.hidden * which});
    return step.activate(0, sum + cast(sum.dtype(), weight) * builder.at(cell, i));
  };
  const bool coupled = step.call.flag("input_forget");
  const ValueId cell = builder.compute(shape, [&](const Indices& i) {
    const Scalar input = gate(i, 0, states[1]);
    const Scalar forget = coupled ? ops::like(input, 1) - input : gate(i, 2, states[1]);
    return forget * builder.at(states[1], i) +
           input * step.activate(1, step.both_shares(recurred, i, 3));
  });
  const ValueId output = builder.compute(shape, [&](const Indices& i) {
    return gate(i, 1, cell) * step.activations[2](builder.at(cell, i));
  });
  return {output, cell};
}

/// What RNN, GRU and LSTM share. It works with time first, and in float32 for half-width data.
class RecurrentLayer {
 public:
  RecurrentLayer(Call& call, Cell cell)
      : call_(call),
        builder_(call.builder()),
        cell_(std::move(cell)),
        dtype_(builder_.dtype(call.float_input(0, 3))),
        batch_first_(call.flag("layout")),
        order_(call.choice("direction", {"forward", "reverse", "bidirectional"})),
        directions_(order_ == "bidirectional" ? 2 : 1),
        hidden_(builder_.shape(call.input(2, 3))[2]),
        x_(time_first(widened(call.input(0)))) {
    if (call.has("hidden_size")) {
      ops::same_size(builder_, hidden_, call.integer("hidden_size"), "the weights and hidden_size");
    }
    std::vector<std::string> names = call.texts("activations");
    for (int64_t d = 0; d < directions_ && !call.has("activations"); ++d) {
      names.insert(names.end(), cell_.activations.begin(), cell_.activations.end());
    }
    if (names.size() < cell_.activations.size() * directions_) call.fail("too few activations");
    ParameterQueue alphas(call.reals("activation_alpha"));
    ParameterQueue betas(call.reals("activation_beta"));
    for (const std::string& name : names) {
      activations_.push_back(named_activation(call, name, alphas, betas));
    }
  }

  Items import() {
    std::vector<ValueIds> by_output(cell_.states + 1);
    for (int64_t direction = 0; direction < directions_; ++direction) {
      const ValueIds results = run(direction);
      for (size_t i = 0; i < results.size(); ++i) by_output[i].push_back(results[i]);
    }
    ValueId all = ops::stack(builder_, by_output.back(), 1);
    if (batch_first_) all = ops::permute(builder_, all, {2, 0, 1, 3});
    Items outputs = {ops::cast(builder_, all, dtype_)};
    for (size_t i = 0; i < cell_.states; ++i) {
      const ValueId last = ops::stack(builder_, by_output[i], batch_first_ ? 1 : 0);
      outputs.emplace_back(ops::cast(builder_, last, dtype_));
    }
    return outputs;
  }

 private:
  ValueId widened(ValueId x) {
    const DType working = ops::working_type(dtype_);
    return builder_.dtype(x) == working ? x : ops::cast(builder_, x, working);
  }
  ValueId time_first(ValueId x) { return batch_first_ ? ops::permute(builder_, x, {1, 0, 2}) : x; }
  ValueId zeros(const Indices& shape) {
    return ops::full(builder_, shape, number(ops::working_type(dtype_), 0));
  }

  /// One direction's part of an input, which must have this shape, or zeros if it is left out.
  ValueId part(size_t position, int64_t direction, const Indices& shape, bool is_state = false) {
    if (!call_.has_input(position)) return zeros(shape);
    ValueId whole = call_.input(position, shape.size() + 1);
    if (is_state) whole = time_first(whole);
    const Indices expected = ops::inserted(shape, 0, directions_);
    for (size_t d = 0; d < expected.size(); ++d) {
      ops::same_size(builder_, builder_.shape(whole)[d], expected[d],
                     fmt::format("dimension {} of input {} and the layer's", d, position));
    }
    return widened(builder_.compute(shape, [&](const Indices& i) {
      return builder_.at(whole, ops::inserted(i, 0, direction));
    }));
  }

  /// `next` for the entries of the batch that are as long as `time`, and otherwise `fallback`.
  ValueId while_within(const Index& time, ValueId next, ValueId fallback) {
    const ValueId lengths = call_.input(4, 1);
    ops::same_size(builder_, builder_.shape(lengths)[0], builder_.shape(next)[0],
                   "the batch sizes");
    return builder_.compute(builder_.shape(next), [&](const Indices& i) {
      return select(less(index_value(time), cast(DType::I64, builder_.at(lengths, {i[0]}))),
                    builder_.at(next, i), builder_.at(fallback, i));
    });
  }

  /// Gives the last states, and then the first of them at each time.
  ValueIds run(int64_t direction) {
    const Indices& shape = builder_.shape(x_);
    const Index width = hidden_ * cell_.gates;
    call_.input(1);
    const ValueIds biases =
        ops::split(builder_, part(3, direction, {width * 2}), 0, {width, width});
    const ValueId products =
        ops::matmul(builder_, x_, part(1, direction, {width, shape[2]}), {.transpose_b = true});
    CellStep step{
        .call = call_,
        .builder = builder_,
        .hidden = hidden_,
        .direction = direction,
        .activations = std::span(activations_).subspan(direction * cell_.activations.size()),
        .clip = call_.has("clip") ? std::optional(call_.real("clip")) : std::nullopt,
        .projected = ops::binary(builder_, ScalarOp::Add, products, biases[0]),
        .recurrence = part(2, direction, {width, hidden_}),
        .recurrence_bias = biases[1]};
    const Indices state_shape = {shape[1], hidden_};
    ValueIds initial;
    for (size_t i = 0; i < cell_.states; ++i) {
      initial.push_back(part(5 + i, direction, state_shape, true));
    }
    initial.push_back(zeros({shape[0], shape[1], hidden_}));
    const bool reverse = order_ == "reverse" || direction == 1;
    ValueIds last =
        ops::counted_loop(builder_, shape[0], initial, [&](const Index& trip, const ValueIds& now) {
          step.time = reverse ? shape[0] - 1 - trip : trip;
          ValueIds next = cell_.advance(step, now);
          ValueId shown = next[0];
          if (call_.has_input(4)) {
            shown = while_within(step.time, shown, zeros(state_shape));
            for (size_t i = 0; i < next.size(); ++i)
              next[i] = while_within(step.time, next[i], now[i]);
          }
          next.push_back(ops::with_row(builder_, now.back(), 0, step.time, shown));
          return next;
        });
    // In ONNX Runtime, an entry of no length ends with zeros, not with its first states.
    for (size_t i = 0; i < cell_.states && call_.has_input(4); ++i) {
      last[i] = while_within(0, last[i], zeros(state_shape));
    }
    return last;
  }

  Call& call_;
  Builder& builder_;
  Cell cell_;
  DType dtype_;
  bool batch_first_;
  std::string_view order_;
  int64_t directions_;
  Index hidden_;
  ValueId x_;
  std::vector<Activation> activations_;
};

}  // namespace

void add_recurrent_operators(OperatorTable& table) {
  table.add("RNN", [](Call& call) {
    return RecurrentLayer(call, {1, 1, {"Tanh"}, advance_plain}).import();
  });
  table.add("GRU", [](Call& call) {
    return RecurrentLayer(call, {3, 1, {"Sigmoid", "Tanh"}, advance_gru}).import();
  });
  table.add("LSTM", [](Call& call) {
    return RecurrentLayer(call, {4, 2, {"Sigmoid", "Tanh", "Tanh"}, advance_lstm}).import();
  });
}

}  // namespace insitu::onnx
