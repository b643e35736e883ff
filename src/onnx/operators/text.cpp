#include <algorithm>

#include "onnx/table.h"
#include "onnx/values.h"
#include "ops/creation.h"
#include "ops/formulas.h"
#include "ops/indexing.h"
#include "ops/movement.h"
#include "ops/shape.h"

namespace insitu::onnx {
namespace {

/// How often each row of `grams` occurs in each row of `tokens`, with up to `most_skipped` tokens
/// between its members.
ValueId count_grams(Builder& builder, ValueId tokens, ValueId grams, int64_t most_skipped) {
  const Index& length = builder.shape(tokens)[1];
  const Index& members = builder.shape(grams)[1];
  const Index spacings = members == 1 ? 1 : min(length, most_skipped + 1);
  return builder.compute(
      {builder.shape(tokens)[0], builder.shape(grams)[0]}, [&](const Indices& i) {
        return reduce(ScalarOp::Add, {spacings, length}, [&](const Indices& k) {
          const Scalar matches = reduce(ScalarOp::Min, {members}, [&](const Indices& member) {
            const Index position = k[1] + member[0] * (k[0] + 1);
            const Scalar token = cast(DType::I64, builder.at(tokens, {i[0], position}));
            return guard(in_range(position, 0, length),
                         equal(token, builder.at(grams, {i[1], member[0]})),
                         integer(DType::Bool, 0));
          });
          return cast(DType::F32, matches);
        });
      });
}

/// float32[batch, every gram of the pool].
ValueId count_pool(Call& call, ValueId tokens) {
  Builder& builder = call.builder();
  if (call.has("pool_strings"))
    call.fail(ErrorCode::Unsupported, "the type string is not supported");
  const Integers pool = call.integers("pool_int64s");
  const int64_t shortest = call.positive("min_gram_length");
  const int64_t longest = call.positive("max_gram_length");
  const int64_t most_skipped = std::clamp<int64_t>(call.integer("max_skip_count"), 0, INT32_MAX);
  Integers starts = call.integers("ngram_counts");
  starts.push_back(std::ssize(pool));
  if (starts[0] < 0 || !std::is_sorted(starts.begin(), starts.end())) {
    call.fail("ngram_counts must be rising positions in the pool");
  }
  ValueIds counts;
  for (int64_t n = 1; n < std::ssize(starts); ++n) {
    const Integers members(pool.begin() + starts[n - 1], pool.begin() + starts[n]);
    const Index count = std::ssize(members) / n;
    const ValueId grams = ops::reshape(builder, builder.constant(tensor_of(members)), {count, n});
    counts.push_back(
        shortest <= n && n <= longest
            ? count_grams(builder, tokens, grams, most_skipped)
            : ops::full(builder, {builder.shape(tokens)[0], count}, number(DType::F32, 0)));
  }
  return ops::concat(builder, counts, 1);
}

ValueId import_tf_idf(Call& call) {
  Builder& builder = call.builder();
  const ValueId x = call.integer_input(0);
  const bool batched = builder.rank(x) != 1;
  const ValueId counts =
      count_pool(call, batched ? call.input(0, 2) : ops::expand_dims(builder, x, {0}));
  const Indices& shape = builder.shape(counts);
  const Integers columns = call.integers("ngram_indexes");
  std::vector<float> factors = call.reals("weights");
  const std::string_view mode = call.choice("mode", {"TF", "IDF", "TFIDF"});
  if (factors.empty() || mode == "TF") factors.assign(columns.size(), 1);
  if (columns.empty() || shape[1] != std::ssize(columns) || factors.size() != columns.size()) {
    call.fail("ngram_indexes and weights need an entry for each gram of the pool");
  }
  const ValueId weights = builder.constant(tensor_of(factors));
  const ValueId scores = builder.compute(shape, [&](const Indices& i) {
    const Scalar count = builder.at(counts, i);
    return (mode == "IDF" ? min(count, ops::like(count, 1)) : count) * builder.at(weights, {i[1]});
  });
  const Index width = Index(*std::max_element(columns.begin(), columns.end())) + 1;
  const ValueId result =
      ops::scatter_elements(builder, ops::full(builder, {shape[0], width}, number(DType::F32, 0)),
                            ops::broadcast_to(builder, builder.constant(tensor_of(columns)), shape),
                            scores, 1, ScalarOp::Add);
  return batched ? result : ops::squeeze(builder, result, ops::Axes{0});
}

}  // namespace

void add_text_operators(OperatorTable& table) {
  table.add("TfIdfVectorizer", import_tf_idf).limits =
      "Integer tokens only. Searches the input once for each gram of the pool.";
}

}  // namespace insitu::onnx
