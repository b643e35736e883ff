#include "ops/mixture.h"

#include <algorithm>

#include "ops/creation.h"
#include "ops/elementwise.h"
#include "ops/indexing.h"
#include "ops/loop.h"
#include "ops/normalization.h"
#include "ops/sorting.h"

namespace insitu::ops {
namespace {

Index size_from(Builder& builder, const Scalar& value, const Index& bound, int64_t typical) {
  return builder.bind_size(full(builder, {}, value), bound, typical);
}

/// `results`, with the rows from `first` on replaced by `rows`.
ValueId with_rows(Builder& builder, ValueId results, const Index& first, ValueId rows) {
  same_size(builder, builder.shape(rows)[1], builder.shape(results)[1],
            "the widths of an expert's result and of its input");
  const Indices all = make_axes(builder.shape(results));
  const Indices some = make_axes(builder.shape(rows));
  return builder.assemble(builder.type(results),
                          {{all, all, builder.at(results, all)},
                           {some, {first + some[0], some[1]}, builder.at(rows, some)}});
}

/// A row of results for each choice of each token, and the row that each choice is in.
struct ExpertResults {
  ValueId rows;
  std::optional<ValueId> places;  ///< Without it, the rows are in the order of the choices.
};

/// One token chooses no expert twice, so there is nothing to group.
ExpertResults run_for_one_token(Builder& builder, ValueId x, ValueId choices, int64_t experts,
                                const Expert& expert, ValueId blank) {
  const auto run = [&](const Index& trip, const ValueIds& results) {
    const Index number = size_from(builder, builder.at(choices, {trip}), experts - 1, 0);
    return ValueIds{with_rows(builder, results[0], trip, expert(number, x))};
  };
  return {counted_loop(builder, builder.shape(choices)[0], {blank}, run)[0]};
}

ExpertResults run_by_expert(Builder& builder, ValueId x, ValueId choices, const Index& each,
                            int64_t experts, const Expert& expert, ValueId blank) {
  const Index& total = builder.shape(choices)[0];
  const auto count_choices = [&](ScalarOp relation) {
    return builder.compute({experts}, [&](const Indices& e) {
      return reduce(ScalarOp::Add, {total}, [&](const Indices& i) {
        return cast(DType::I64, binary(relation, builder.at(choices, i), index_value(e[0])));
      });
    });
  };
  const ValueId counts = count_choices(ScalarOp::Equal);
  const ValueId starts = count_choices(ScalarOp::Less);
  const ValueId order = argsort(builder, choices, 0, false);
  const ValueId tokens =
      elementwise(builder, order, [&](const Scalar& choice) { return choice / index_value(each); });
  const ValueId busy = true_positions(builder, counts);
  const int64_t typical_rows = std::max<int64_t>(at_ordinary_sizes(total) / experts, 2);
  const auto run = [&](const Index& trip, const ValueIds& results) {
    const Index number = size_from(builder, builder.at(busy, {trip}), experts - 1, 0);
    const Index first = size_from(builder, builder.at(starts, {number}), total, 0);
    const Index count =
        size_from(builder, builder.at(counts, {number}), builder.shape(x)[0], typical_rows);
    builder.require_at_most(first + count, total, "an expert's rows must be among the choices");
    const ValueId rows = take(builder, x, crop(builder, tokens, {{first, count}}), 0);
    return ValueIds{with_rows(builder, results[0], first, expert(number, rows))};
  };
  return {counted_loop(builder, builder.shape(busy)[0], {blank}, run)[0],
          argsort(builder, order, 0, false)};
}

/// A constant as a view of one matrix, since only matrices are rounded to fewer bits.
ValueId as_stacked_matrix(Builder& builder, ValueId weights) {
  if (builder.definition(weights) != nullptr) return weights;
  const std::optional<Tensor> tensor = builder.try_constant(weights);
  if (!tensor) return weights;
  const std::vector<int64_t>& shape = tensor->shape;
  const ValueId matrix = builder.constant(
      Tensor::over(tensor->dtype, {shape[0] * shape[1], shape[2]}, tensor->data, tensor->owner));
  return reshape(builder, matrix, builder.shape(weights));
}

}  // namespace

Routing route(Builder& builder, ValueId logits, int64_t choices, bool normalize) {
  require_rank(builder, logits, 2, "the router's scores");
  require_float(builder, logits);
  logits = cast(builder, logits, DType::F32);
  const TopK best = top_k(builder, logits, choices, 1, true);
  return {best.indices,
          normalize ? softmax(builder, best.values, {1})
                    : gather_elements(builder, softmax(builder, logits, {1}), best.indices, 1)};
}

ValueId mixture(Builder& builder, ValueId x, const Routing& routing, int64_t experts,
                const Expert& expert) {
  require_rank(builder, x, 2, "the input of a mixture");
  require_float(builder, x);
  const Indices& shape = builder.shape(x);
  const Index& each = builder.shape(routing.experts)[1];
  same_size(builder, builder.shape(routing.experts)[0], shape[0],
            "the counts of the router's rows and of the tokens");
  const ValueId choices = builder.compute({shape[0] * each}, [&](const Indices& i) {
    return builder.at(routing.experts, delinearize(i[0], {shape[0], each}));
  });
  const ValueId blank = full(builder, {shape[0] * each, shape[1]}, number(DType::F32, 0));
  const ExpertResults results =
      shape[0] == 1 ? run_for_one_token(builder, x, choices, experts, expert, blank)
                    : run_by_expert(builder, x, choices, each, experts, expert, blank);
  const ValueId ordered =
      results.places ? take(builder, results.rows, *results.places, 0) : results.rows;
  // A token's results are added in the order of its own choices, whatever the other tokens chose.
  return builder.compute(shape, [&](const Indices& i) {
    const Scalar sum = reduce(ScalarOp::Add, {each}, [&](const Indices& c) {
      return builder.at(routing.shares, {i[0], c[0]}) *
             builder.at(ordered, {i[0] * each + c[0], i[1]});
    });
    return cast(builder.dtype(x), sum);
  });
}

ValueId expert_product(Builder& builder, ValueId rows, ValueId weights, const Index& number,
                       std::optional<ValueId> bias) {
  require_rank(builder, weights, 3, "the experts' weights");
  require_float(builder, weights);
  const Indices& shape = builder.shape(weights);
  const Index& count = builder.shape(rows)[0];
  const Index depth = same_size(builder, builder.shape(rows)[1], shape[2],
                                "the width of an expert's input and the depth of its weights");
  if (bias) require_broadcast(builder, builder.shape(*bias), {shape[0], shape[1]});
  const ValueId matrices = as_stacked_matrix(builder, weights);
  // This is written for all experts, so that the passes narrow and pack their weights as they do
  // any others. The pass `crop` then leaves only the slice that is read.
  const ValueId all = builder.compute({shape[0], count, shape[1]}, [&](const Indices& i) {
    return sum_of_products(
        {depth}, [&](const Indices& k) { return cast(DType::F32, builder.at(rows, {i[1], k[0]})); },
        [&](const Indices& k) {
          return cast(DType::F32, builder.at(matrices, {i[0], i[2], k[0]}));
        });
  });
  return builder.compute({count, shape[1]}, [&](const Indices& i) {
    const Scalar sum = builder.at(all, {number, i[0], i[1]});
    return bias ? sum + cast(DType::F32, broadcast_at(builder, *bias, {number, i[1]})) : sum;
  });
}

}  // namespace insitu::ops
