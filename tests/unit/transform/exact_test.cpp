// Each pure pass, compared with its own input and with no tolerance.

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <map>
#include <set>

#include "../memory/harness.h"
#include "../memory/random_graph.h"
#include "driver/passes.h"
#include "driver/pipeline.h"
#include "graph/builder.h"
#include "modular.h"
#include "ops/attention.h"
#include "ops/convolution.h"
#include "ops/creation.h"
#include "ops/elementwise.h"
#include "ops/formulas.h"
#include "ops/linear_algebra.h"
#include "ops/mixture.h"
#include "ops/movement.h"
#include "ops/normalization.h"
#include "ops/pooling.h"
#include "ops/reduction.h"
#include "transform/optimize.h"

namespace insitu::testing {
namespace {

/// Which passes fire depends on the machine, so it is not the one that runs the test.
OptimizeOptions machine(std::string_view costs = "") {
  static const Target haswell =
      target_of({.threads = 2, .triple = "x86_64-linux-gnu", .cpu = "haswell"});
  OptimizeOptions options{haswell};
  options.target.costs.change(costs);
  return options;
}

class Network {
 public:
  Builder b;

  ValueId input(const Indices& shape, const std::vector<int64_t>& sizes, DType dtype = DType::F32) {
    inputs_.push_back(filled(dtype, sizes, [&] { return random_.between(-100, 100); }));
    return b.input(fmt::format("x{}", inputs_.size()), {dtype, shape});
  }

  /// Odd multiples of `unit`.
  ValueId weights(const std::vector<int64_t>& shape, int64_t unit = 1, DType dtype = DType::F32) {
    return b.constant(
        filled(dtype, shape, [&] { return (2 * random_.between(-20, 19) + 1) * unit; }));
  }

  ValueId convolve(ValueId x, ValueId filters, int64_t padding, int64_t dilation = 1) {
    return ops::convolution(b, x, filters,
                            {{.dilations = {dilation, dilation},
                              .pad_before = {padding, padding},
                              .pad_after = {padding, padding}}});
  }

  Sample finish(const ValueIds& results) {
    std::vector<std::string> names;
    while (names.size() < results.size()) names.push_back(fmt::format("y{}", names.size()));
    return {b.finish(results, names), inputs_};
  }

 private:
  static Tensor filled(DType dtype, const std::vector<int64_t>& shape,
                       const std::function<int64_t()>& next) {
    const Tensor tensor = Tensor::allocate(dtype, shape);
    for (int64_t i = 0; i < tensor.element_count(); ++i) {
      const uint64_t bits = integer(dtype, next())->bits;
      std::memcpy(tensor.data + i * size_of(dtype), &bits, size_of(dtype));
    }
    return tensor;
  }

  Random random_{7};
  std::vector<Tensor> inputs_;
};

Sample convolution_with(int64_t inputs, int64_t outputs, bool is_low) {
  Network net;
  // A result of two rows is worth only tiles of that size.
  const Index height = is_low ? 4 : net.b.input_size("height");
  const ValueId x =
      net.input({1, inputs, height, net.b.input_size("width")}, {1, inputs, is_low ? 4 : 5, 6});
  // Winograd's matrix for the weights divides by up to 243 on each side. These weights stay whole,
  // and being odd they never cancel to a zero that rounding could miss.
  const ValueId sum =
      net.convolve(ops::unary(net.b, ScalarOp::Neg, x),
                   net.weights({outputs, inputs, 3, 3}, int64_t{243} * 243), is_low ? 0 : 1);
  const ValueId y =
      ops::elementwise(net.b, ops::add_bias(net.b, sum, net.weights({outputs})), ops::relu);
  return net.finish({y});
}

Sample small_tiles() { return convolution_with(80, 72, true); }
Sample large_tiles() { return convolution_with(24, 20, false); }

/// A classifier reads one token of what a layer gives.
Sample first_token() {
  Network net;
  const ValueId x = net.input({net.b.input_size("batch"), 7, 12}, {2, 7, 12});
  const ValueId y = ops::unary(net.b, ScalarOp::Tanh, ops::matmul(net.b, x, net.weights({12, 9})));
  return net.finish({ops::split(net.b, y, 1, {2, 1, 4})[1]});
}

/// A pointwise convolution of an enlarged map, joined with one that is itself a convolution's.
Sample enlarged_parts() {
  Network net;
  const ValueId coarse = net.input({1, 40, 4, 5}, {1, 40, 4, 5});
  const ValueId fine = net.input({1, 6, 8, 10}, {1, 6, 8, 10});
  const ValueId enlarged = ops::repeat(net.b, ops::repeat(net.b, coarse, 2, 2), 2, 3);
  const ValueId widened =
      ops::add_bias(net.b, net.convolve(fine, net.weights({48, 6, 1, 1}), 0), net.weights({48}));
  const ValueId both = ops::concat(net.b, {enlarged, widened}, 1);
  return net.finish({net.convolve(both, net.weights({19, 88, 1, 1}), 0)});
}

Sample dilated_convolution() {
  Network net;
  const ValueId x = net.input({net.b.input_size("batch"), 64, 7, 9}, {1, 64, 7, 9});
  return net.finish({net.convolve(x, net.weights({8, 64, 3, 3}), 4, 4)});
}

/// Neither 51 columns nor 21 fill whole panels. One product is there twice.
Sample products() {
  Network net;
  const ValueId x = net.input({net.b.input_size("rows"), 37}, {9, 37});
  const ValueId w = net.weights({37, 51});
  const ValueId both =
      ops::binary(net.b, ScalarOp::Mul, ops::matmul(net.b, x, w), ops::matmul(net.b, x, w));
  const ValueId other = ops::permute(net.b, net.input({21, 51}, {21, 51}), {1, 0});
  return net.finish({ops::matmul(net.b, ops::unary(net.b, ScalarOp::Tanh, both), other)});
}

Sample pooled_convolution() {
  Network net;
  const ValueId x = net.input({net.b.input_size("batch"), 12, 9, 7}, {2, 12, 9, 7});
  const ValueId y =
      ops::add_bias(net.b, net.convolve(x, net.weights({5, 12, 1, 1}), 0), net.weights({5}));
  return net.finish({ops::average_pool(net.b, y, {{3, 2}, {.strides = {3, 2}}}, false)});
}

Sample long_reductions() {
  Network net;
  const ValueId x = net.input({70'000}, {70'000});
  const ValueId image =
      net.input({net.b.input_size("height"), net.b.input_size("width"), 32}, {7, 5, 32});
  return net.finish({ops::reduce(net.b, ScalarOp::Add, x, {{0}}),
                     ops::reduce(net.b, ScalarOp::Max, image, {{0, 1}}),
                     ops::variance(net.b, image, {{0, 1}})});
}

/// Attention's second product in a step of decoding, with nine blocks of keys and a rest.
Sample long_context() {
  Network net;
  const ValueId shares = net.input({2, 3, 600}, {2, 3, 600});
  return net.finish({ops::matmul(net.b, shares, net.input({2, 600, 8}, {2, 600, 8}))});
}

Sample attention_with(bool clears_nan) {
  Network net;
  Builder& b = net.b;
  const Index length = b.input_size("length");
  const auto heads = [&] { return net.input({2, length, 24}, {2, 11, 24}); };
  const ValueId queries = ops::layer_norm(b, heads(), {2}, {}).result;
  const ValueId scores = ops::matmul(b, queries, ops::permute(b, heads(), {0, 2, 1}));
  // Where NaN is cleared, the first row sees no key at all.
  const ValueId mask = b.compute({length, length}, [&](const Indices& i) {
    return select(less(index_value(i[1]), index_value(i[0] + (clears_nan ? 0 : 1))),
                  number(DType::F32, 0), identity(ScalarOp::Max, DType::F32));
  });
  ValueId shares = ops::softmax(b, ops::binary(b, ScalarOp::Add, scores, mask), {2});
  if (clears_nan) {
    shares = ops::elementwise(b, shares, [](const Scalar& share) {
      return select(ops::is_nan(share), number(DType::F32, 0), share);
    });
  }
  return net.finish({ops::matmul(b, shares, heads())});
}

Sample attention() { return attention_with(false); }
Sample attention_with_an_empty_row() { return attention_with(true); }

Sample grouped_heads() {
  Network net;
  Builder& b = net.b;
  const Index length = b.input_size("length");
  const auto cache = [&] { return net.input({1, 2, length, 16}, {1, 2, 9, 16}); };
  const ValueId queries = net.input({1, 6, 2, 16}, {1, 6, 2, 16});
  const ValueId keys =
      ops::elementwise(b, cache(), [](const Scalar& key) { return key * ops::like(key, 0.375); });
  return net.finish({ops::attention(b, queries, keys, cache(), {.scale = 0.5}).result});
}

Sample attention_with_sinks() {
  Network net;
  const Index length = net.b.input_size("length");
  const auto heads = [&] { return net.input({1, 2, length, 16}, {1, 2, 9, 16}); };
  const ValueIds operands = {heads(), heads(), heads()};
  const ops::Attention options{.scale = 0.5, .sinks = net.weights({2})};
  return net.finish({ops::attention(net.b, operands[0], operands[1], operands[2], options).result});
}

Sample chosen_expert() {
  Network net;
  const Scalar choice = net.b.at(net.input({}, {}, DType::I64), {}) & index_value(1);
  const Index expert = net.b.bind_size(ops::full(net.b, {}, choice + index_value(1)), 2);
  const ValueId rows = net.input({5, 37}, {5, 37});
  return net.finish({ops::expert_product(net.b, rows, net.weights({3, 51, 37}), expert)});
}

Sample integer_product() {
  Network net;
  const ValueId x = ops::cast(net.b, net.input({13, 70}, {13, 70}, DType::I8), DType::I32);
  const ValueId w = ops::cast(net.b, net.weights({70, 51}, 1, DType::I8), DType::I32);
  return net.finish({ops::matmul(net.b, x, w)});
}

/// (codes - zero) * scale, with a scale for each position along the first dimension.
ValueId dequantized(Network& net, ValueId codes, int64_t zero) {
  Builder& b = net.b;
  const Indices shape = b.type(codes).shape;
  const ValueId scales = net.weights({shape[0].constant_term()});
  return b.compute(shape, [&](const Indices& i) {
    return (cast(DType::F32, b.at(codes, i)) - number(DType::F32, static_cast<double>(zero))) *
           b.at(scales, {i[0]});
  });
}

Sample quantized_convolution() {
  Network net;
  const ValueId x = dequantized(net, net.input({1, 6, 5, 7}, {1, 6, 5, 7}, DType::I8), 3);
  const ValueId w = dequantized(net, net.weights({20, 6, 3, 3}, 1, DType::I8), -2);
  return net.finish({net.convolve(x, w, 1)});
}

Sample bytes_with_two_readers() {
  Network net;
  const ValueId x = ops::elementwise(
      net.b, net.input({5, 9}, {5, 9}, DType::I8),
      [](const Scalar& code) { return cast(DType::F32, code) * number(DType::F32, 0.25); });
  return net.finish({ops::unary(net.b, ScalarOp::Tanh, x), ops::unary(net.b, ScalarOp::Erf, x)});
}

struct Case {
  const char* name;
  Sample (*make)();
  const char* pass;        ///< One that must change the graph.
  const char* mark;        ///< What the graph's text then holds.
  const char* costs = "";  ///< Those of the machine that differ.
};

constexpr std::array kCases = {
    Case{"SmallTiles", small_tiles, "winograd", ", 4, 4, 80]",
         "weight_fetch_cost=1,transform_cost=1"},
    Case{"LargeTiles", large_tiles, "winograd", ", 6, 6, 24]"},
    Case{"WeightsTransformedAtEachCall", large_tiles, "winograd", ".taps", "weight_fetch_cost=1e6"},
    Case{"WeightsTransformedInRegisters", large_tiles, "winograd", "float32[6, 3]",
         "weight_fetch_cost=5e4,weight_transform_cost=1e6,direct_product_factor=100"},
    Case{"OneToken", first_token, "skip-unread", "float32[batch, 1, 9] = "},
    Case{"EnlargedParts", enlarged_parts, "project-first", ".projected"},
    Case{"DilatedConvolution", dilated_convolution, "skip-padding", ".tap"},
    Case{"Products", products, "pack", ".packed"},
    Case{"PooledConvolution", pooled_convolution, "pool-first", ".pooled"},
    Case{"LongReductions", long_reductions, "split-reductions", ".partial"},
    Case{"LongContext", long_context, "split-reductions", ".partial"},
    Case{"Attention", attention, "defer-division", "div("},
    Case{"AttentionWithAnEmptyRow", attention_with_an_empty_row, "defer-division", "div("},
    Case{"AttentionWithSinks", attention_with_sinks, "defer-division", "div("},
    Case{"ChosenExpert", chosen_expert, "crop", "float32[1, 5, 51]"},
    Case{"GroupedHeads", grouped_heads, "split-heads", ".grouped"},
    Case{"ScaledKeys", grouped_heads, "hoist-scales", "float32(0.375)), float32(0.5))"},
    Case{"IntegerProduct", integer_product, "dot-products", ".fields"},
    Case{"QuantizedConvolution", quantized_convolution, "narrow-products", ".offsets"},
    Case{"BytesWithTwoReaders", bytes_with_two_readers, "keep-bytes", "tanh(mul(cast"},
};

/// Runs the passes in turn. Gives the name of the first that changes the results, or "".
std::string first_inexact_pass(Sample sample, const std::vector<Pass>& passes,
                               std::string_view costs = "") {
  const std::vector<ModularTensor> expected = interpret_modulo_prime(sample.graph, sample.inputs);
  for (const ModularTensor& result : expected)
    EXPECT_EQ(std::count(result.elements.begin(), result.elements.end(), kModularNaN), 0);
  for (const Pass& pass : passes) {
    pass.run(sample.graph, machine(costs));
    verify(sample.graph);
    if (interpret_modulo_prime(sample.graph, sample.inputs) != expected)
      return std::string(pass.name);
  }
  return "";
}

/// The graph's text after each pass that changes it.
std::map<std::string_view, std::string> changes_to(Graph graph, std::string_view costs) {
  std::map<std::string_view, std::string> changes;
  for (const Pass& pass : optimization_passes()) {
    const std::string before = to_string(graph);
    pass.run(graph, machine(costs));
    if (to_string(graph) != before) changes[pass.name] = to_string(graph);
  }
  return changes;
}

class ExactPasses : public ::testing::TestWithParam<Case> {};

TEST_P(ExactPasses, KeepEveryResidue) {
  const Sample sample = GetParam().make();
  const std::string changed = changes_to(sample.graph, GetParam().costs)[GetParam().pass];
  EXPECT_NE(changed.find(GetParam().mark), std::string::npos) << changed;
  EXPECT_EQ(first_inexact_pass(sample, optimization_passes(), GetParam().costs), "");
}

INSTANTIATE_TEST_SUITE_P(, ExactPasses, ::testing::ValuesIn(kCases),
                         [](const auto& each) { return each.param.name; });

TEST(Passes, EachFireOnSomeGraph) {
  std::set<std::string_view> idle;
  for (const Pass& pass : optimization_passes()) idle.insert(pass.name);
  for (const Case& each : kCases) {
    for (const auto& [name, text] : changes_to(each.make().graph, each.costs)) idle.erase(name);
  }
  // These change numbers, or how they round, and have tests of their own.
  const std::set<std::string_view> inexact{"fold-requantization", "integer-products",
                                           "round-weights", "scale-weights"};
  EXPECT_EQ(idle, inexact);
}

/// Rewrites the kernels whose results have `part` in their names.
void rewrite_kernels(Graph& graph, std::string_view part,
                     const std::function<Scalar(const Scalar&)>& rewriter) {
  for_each_node(graph.body, [&](Node& node) {
    if (node.kernel() != nullptr &&
        graph.values[node.results[0]].name.find(part) != std::string::npos)
      rewrite_bodies(*node.kernel(), rewriter);
  });
}

/// One of the transform's coefficients is off in its last bit, which no tolerance would show.
void misround_a_coefficient(Graph& graph, const OptimizeOptions& /*options*/) {
  rewrite_kernels(graph, ".spread", [](const Scalar& x) {
    const bool is_it = x->op == ScalarOp::Constant && x->bits == number(DType::F32, 0.75)->bits;
    return is_it ? constant_bits(DType::F32, x->bits + 1) : x;
  });
}

void misround_a_packed_weight(Graph& graph, const OptimizeOptions& /*options*/) {
  for (Value& value : graph.values) {
    if (value.constant && value.name.ends_with(".packed")) value.constant->data[0] ^= std::byte{1};
  }
}

void drop_the_last_term(Graph& graph, const OptimizeOptions& /*options*/) {
  rewrite_kernels(graph, ".partial", [](const Scalar& x) {
    if (x->op != ScalarOp::Reduce || x->indices[0].extent() != 1'250) return x;
    return reduce(x->reducer, {1'249},
                  [&](const Indices& k) { return substitute(x->args[0], x->indices, k); });
  });
}

void divide_by_the_first_rows_total(Graph& graph, const OptimizeOptions& /*options*/) {
  Kernel& last = *graph.body.nodes.back().kernel();
  rewrite_bodies(last, [&](const Scalar& x) {
    if (x->op != ScalarOp::Div) return x;
    return x->args[0] / substitute(x->args[1], {last.pieces[0].axes[1]}, {0});
  });
}

void confuse_two_functions(Graph& graph, const OptimizeOptions& /*options*/) {
  rewrite_kernels(graph, "", [](const Scalar& x) {
    return x->op == ScalarOp::Tanh ? unary(ScalarOp::Erf, x->args[0]) : x;
  });
}

TEST(BrokenPasses, AreCaught) {
  using Damage = void (*)(Graph&, const OptimizeOptions&);
  const std::vector<std::tuple<Sample (*)(), std::string_view, Damage>> damages = {
      {large_tiles, "winograd", misround_a_coefficient},
      {products, "pack", misround_a_packed_weight},
      {long_reductions, "split-reductions", drop_the_last_term},
      {attention, "defer-division", divide_by_the_first_rows_total},
      {products, "fuse", confuse_two_functions},
  };
  for (const auto& [make, name, damage] : damages) {
    std::vector<Pass> passes = optimization_passes();
    passes.insert(std::ranges::find(passes, name, &Pass::name) + 1, {"damage", damage});
    EXPECT_EQ(first_inexact_pass(make(), passes), "damage") << "after " << name;
  }
}

/// These compute in integers, so the plain interpreter is exact, and it runs branches and loops.
TEST(RandomGraphs, KeepTheirResultsAfterEachPass) {
  for (uint64_t seed = 0; seed < 200; ++seed) {
    Sample sample = random_sample(seed);
    const std::vector<Tensor> expected = interpret(sample.graph, sample.inputs);
    for (const Pass& pass : optimization_passes()) {
      pass.run(sample.graph, machine());
      verify(sample.graph);
      ASSERT_TRUE(same_bytes(interpret(sample.graph, sample.inputs), expected))
          << pass.name << " on the seed " << seed;
    }
  }
}

}  // namespace
}  // namespace insitu::testing
