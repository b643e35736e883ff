// Normalisation, attention and losses.

#include <algorithm>

#include "ops/attention.h"
#include "ops/creation.h"
#include "ops/elementwise.h"
#include "ops/movement.h"
#include "ops/normalization.h"
#include "ops/reduction.h"
#include "relax/operator_table.h"

namespace insitu::relax {
namespace {

ops::Norm norm_arguments(const Arguments& a) {
  return {a.flag("scale") ? a.optional_tensor("gamma") : std::nullopt,
          a.flag("center") ? a.optional_tensor("beta") : std::nullopt, a.real("epsilon")};
}

/// `norm`, whose tensors have a dimension for each of `axes`, made to broadcast to the data.
ops::Norm spread_over_axes(Builder& b, const Arguments& a, ops::Norm norm) {
  const Indices& shape = b.shape(a.tensor("data"));
  const std::vector<size_t> axes = ops::resolve_axes(b, a.integers("axes"), shape.size());
  const bool trailing = std::is_sorted(axes.begin(), axes.end()) &&
                        (axes.empty() || axes[0] + axes.size() == shape.size());
  const auto spread = [&](ValueId value) {
    ops::require_rank(b, value, axes.size(), "the scale and the shift");
    Indices wide(shape.size(), 1);
    for (size_t k = 0; k < axes.size(); ++k) {
      wide[axes[k]] = ops::same_size(
          b, b.shape(value)[k], shape[axes[k]],
          fmt::format("the sizes of the scale or shift and of the data along axis {}", axes[k]));
    }
    if (trailing) return value;
    return b.compute(wide, [&](const Indices& i) {
      Indices own;
      for (const size_t axis : axes) own.push_back(i[axis]);
      return b.at(value, own);
    });
  };
  if (norm.scale) norm.scale = spread(*norm.scale);
  if (norm.shift) norm.shift = spread(*norm.shift);
  return norm;
}

Object normalize_batch(Builder& b, const Arguments& a) {
  const ValueId x = a.tensor("data");
  const int64_t axis = a.integer("axis");
  const ValueId mean = a.tensor("moving_mean");
  const ValueId variance = a.tensor("moving_var");
  if (!a.flag("training")) {
    return tuple_of(ValueIds{ops::batch_norm(b, x, mean, variance, axis, norm_arguments(a)),
                             ops::copy(b, mean), ops::copy(b, variance)});
  }
  ops::Axes others = ops::axes_from(0, b.rank(x));
  std::erase(others, static_cast<int64_t>(ops::resolve_axis(b, axis, b.rank(x))));
  const ops::Moments batch = ops::moments(b, x, {others});
  const auto moved = [&](ValueId old, ValueId now) {
    return ops::elementwise(b, ValueIds{old, now}, [&](const ops::Scalars& v) {
      const double momentum = a.real("momentum");
      return cast(v[0].dtype(), cast(v[1].dtype(), v[0]) * ops::like(v[1], 1 - momentum) +
                                    v[1] * ops::like(v[1], momentum));
    });
  };
  return tuple_of(
      ValueIds{ops::batch_norm(b, x, batch.mean, batch.variance, axis, norm_arguments(a)),
               moved(mean, batch.mean), moved(variance, batch.variance)});
}

Object attend(Builder& b, const Arguments& a) {
  const auto swap_heads = [&](ValueId x) { return ops::permute(b, x, {0, 2, 1, 3}); };
  ValueIds operands;
  for (const char* name : {"query", "key", "value"}) {
    ops::require_rank(b, a.tensor(name), 4, name);
    operands.push_back(swap_heads(a.tensor(name)));
  }
  ops::Attention options{.mask = a.optional_tensor("bias")};
  if (options.mask) ops::require_float(b, *options.mask);
  if (a.has("scale")) options.scale = a.real("scale");
  if (a.has("causal_mask")) {
    const Index surplus = b.shape(operands[1])[2] - b.shape(operands[0])[2];
    options.causal_offset =
        a.choice("causal_mask", {"TopLeft", "BottomRight"}) == 0 ? 0 : max(surplus, -surplus);
  }
  if (a.has("window_size")) {
    if (!options.causal_offset) b.fail("window_size needs a causal_mask");
    options.window = a.size("window_size");
  }
  return swap_heads(ops::attention(b, operands[0], operands[1], operands[2], options).result);
}

Object cross_entropy(Builder& b, const Arguments& a) {
  const ValueId x = a.tensor("predictions");
  ops::require_float(b, x);
  const Index batch = b.rank(x) > 1 ? b.shape(x)[0] : 1;
  const ValueId terms = ops::binary(b, ScalarOp::Mul, x, a.tensor("labels"));
  return ops::reduce(b, ScalarOp::Add, terms, {ops::axes_from(0, b.rank(terms))}, ops::widen,
                     [&](const Scalar& sum) {
                       return cast(b.dtype(x), -sum / cast(sum.dtype(), index_value(batch)));
                     });
}

/// Checks the shapes of a negative log likelihood, and gives the axis of the classes.
size_t class_axis(Builder& b, ValueId x, ValueId targets, std::optional<ValueId> weights) {
  ops::require_float(b, x);
  ops::require_rank(b, x, b.rank(targets) + 1, "predictions");
  if (!is_integer(b.dtype(targets))) b.fail("targets must be integers");
  const size_t axis = std::min<size_t>(b.rank(targets), 1);
  const Indices others = ops::removed(b.shape(x), axis);
  for (size_t d = 0; d < others.size(); ++d) {
    ops::same_size(b, b.shape(targets)[d], others[d],
                   "the sizes of the targets and the predictions");
  }
  if (weights) {
    ops::require_rank(b, *weights, 1, "weights");
    ops::same_size(b, b.shape(*weights)[0], b.shape(x)[axis], "the counts of weights and classes");
  }
  return axis;
}

Object negative_log_likelihood(Builder& b, const Arguments& a) {
  const ValueId x = a.tensor("predictions");
  const ValueId targets = a.tensor("targets");
  const std::optional<ValueId> weights = a.optional_tensor("weights");
  const size_t axis = class_axis(b, x, targets, weights);
  const DType working = ops::working_type(b.dtype(x));
  const auto weighted = [&](const Indices& i, bool times_loss) {
    const Scalar target = cast(DType::I64, b.at(targets, i));
    const Scalar term = lookup(target, b.shape(x)[axis], [&](const Index& k) {
      const Scalar weight = weights ? cast(working, b.at(*weights, {k})) : integer(working, 1);
      return times_loss ? -ops::widen(b.at(x, ops::inserted(i, axis, k))) * weight : weight;
    });
    return guard(equal(target, index_value(a.size("ignore_index"))), integer(working, 0), term);
  };
  const auto total = [&](bool times_loss) {
    return b.compute({}, [&](const Indices&) {
      return reduce(ScalarOp::Add, b.shape(targets),
                    [&](const Indices& i) { return weighted(i, times_loss); });
    });
  };
  const size_t reduction = a.choice("reduction", {"none", "sum", "mean"});
  if (reduction == 0) {
    return b.compute(b.shape(targets),
                     [&](const Indices& i) { return cast(b.dtype(x), weighted(i, true)); });
  }
  const ValueId sum = total(true);
  return ops::cast(b, reduction == 1 ? sum : ops::binary(b, ScalarOp::Div, sum, total(false)),
                   b.dtype(x));
}

void add_norms(OperatorTable& table) {
  table.add(
      "nn.batch_norm(data, gamma, beta, moving_mean, moving_var, axis, epsilon=1e-5, center=True, "
      "scale=True, momentum=0.1, training=True)",
      normalize_batch);
  table.add("nn.layer_norm(data, gamma, beta, axes, epsilon=1e-5, center=True, scale=True)",
            [](Builder& b, const Arguments& a) {
              return ops::layer_norm(b, a.tensor("data"), a.integers("axes"),
                                     spread_over_axes(b, a, norm_arguments(a)))
                  .result;
            });
  table.add("nn.rms_norm(data, weight, axes=-1, epsilon=1e-5)", [](Builder& b, const Arguments& a) {
    const ops::Norm norm{.scale = a.optional_tensor("weight"), .epsilon = a.real("epsilon")};
    return ops::rms_norm(b, a.tensor("data"), a.integers("axes"), spread_over_axes(b, a, norm));
  });
  table.add(
      "nn.group_norm(data, gamma, beta, num_groups, channel_axis, axes, epsilon=1e-5, center=True, "
      "scale=True)",
      [](Builder& b, const Arguments& a) {
        return ops::group_norm(b, a.tensor("data"), a.integer("num_groups"),
                               a.integer("channel_axis"), a.integers("axes"), norm_arguments(a));
      });
  table.add(
      "nn.instance_norm(data, gamma, beta, channel_axis, axes, epsilon=1e-5, center=True, "
      "scale=True)",
      [](Builder& b, const Arguments& a) {
        return ops::instance_norm(b, a.tensor("data"), a.integer("channel_axis"),
                                  a.integers("axes"), norm_arguments(a));
      });
}

}  // namespace

void add_network_operators(OperatorTable& table) {
  add_norms(table);
  table.add("nn.softmax(data, axis=-1)", [](Builder& b, const Arguments& a) {
    return ops::softmax(b, a.tensor("data"), {a.integer("axis")});
  });
  table.add("nn.log_softmax(data, axis=-1)", [](Builder& b, const Arguments& a) {
    return ops::log_softmax(b, a.tensor("data"), {a.integer("axis")});
  });
  // At inference nothing is dropped.
  table.add("nn.dropout(data, rate=0.5)", [](Builder& b, const Arguments& a) {
    const ValueId x = a.tensor("data");
    return tuple_of(ValueIds{ops::copy(b, x), ops::full(b, b.shape(x), integer(b.dtype(x), 1))});
  });
  for (const char* name : {"attention", "attention_bias"}) {
    table.add(
        fmt::format(
            "nn.{}(query, key, value, bias=None, scale=None, causal_mask=None, window_size=None)",
            name),
        attend);
  }
  table.add("nn.cross_entropy_with_logits(predictions, labels)", cross_entropy);
  table.add("nn.nll_loss(predictions, targets, weights=None, reduction='mean', ignore_index=-100)",
            negative_log_likelihood);
}

}  // namespace insitu::relax
