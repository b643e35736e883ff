#include "onnx/table.h"
#include "ops/elementwise.h"
#include "ops/formulas.h"
#include "ops/normalization.h"
#include "ops/reduction.h"
#include "ops/shape.h"

namespace insitu::onnx {
namespace {

/// `scores` is [batch, classes, ...]; the labels and the weights are inputs 1 and 2.
ValueId negative_log_likelihood(Call& call, ValueId scores) {
  Builder& builder = call.builder();
  ops::require_min_rank(builder, scores, 2, "the input");
  const Indices shape = ops::removed(builder.shape(scores), 1);
  const Index& classes = builder.shape(scores)[1];
  call.integer_input(1);
  const ValueId labels = call.input(1, shape.size());
  for (size_t d = 0; d < shape.size(); ++d) {
    ops::same_size(builder, builder.shape(labels)[d], shape[d], "the labels and the input");
  }
  const std::optional<ValueId> weights = call.optional_input(2);
  if (weights) ops::same_size(builder, builder.shape(call.input(2, 1))[0], classes, "the classes");
  const DType working = ops::working_type(builder.dtype(scores));

  // The weight of each label, times `factor`, or zero for a label that is ignored.
  const auto weighted = [&](const std::function<Scalar(const Indices&)>& factor) {
    return builder.compute(shape, [&](const Indices& i) {
      const Scalar label = cast(DType::I64, builder.at(labels, i));
      const Scalar ignored = call.has("ignore_index")
                                 ? equal(label, integer(DType::I64, call.integer("ignore_index")))
                                 : integer(DType::Bool, 0);
      const Scalar term =
          lookup(select(ignored, index_value(0), label), classes, [&](const Index& c) {
            const Scalar plain = factor(ops::inserted(i, 1, c));
            return weights ? plain * cast(working, builder.at(*weights, {c})) : plain;
          });
      return select(ignored, number(working, 0), term);
    });
  };
  const auto total = [&](ValueId x) {
    return ops::reduce(builder, ScalarOp::Add, x, {ops::axes_from(0, shape.size())});
  };
  ValueId loss = weighted([&](const Indices& i) { return -ops::widen(builder.at(scores, i)); });
  const std::string_view reduction = call.choice("reduction", {"mean", "sum", "none"});
  if (reduction != "none") loss = total(loss);
  if (reduction == "mean") {
    const ValueId count = total(weighted([&](const Indices&) { return number(working, 1); }));
    loss = ops::binary(builder, ScalarOp::Div, loss, count);
  }
  return ops::cast(builder, loss, builder.dtype(scores));
}

}  // namespace

void add_loss_operators(OperatorTable& table) {
  table.add("NegativeLogLikelihoodLoss",
            [](Call& call) { return negative_log_likelihood(call, call.float_input(0)); });
  table.add("SoftmaxCrossEntropyLoss", [](Call& call) {
    const ValueId logarithms = ops::log_softmax(call.builder(), call.float_input(0), {1});
    return Items{negative_log_likelihood(call, logarithms), logarithms};
  });
}

}  // namespace insitu::onnx
