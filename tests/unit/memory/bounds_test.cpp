// The proof of bounds can fail: it meets damaged kernels, with the interpreter as the judge. That
// throws InternalError at an access outside a tensor, and Error at a test that fails.

#include "check/bounds.h"

#include <gtest/gtest.h>

#include <array>

#include "../schedule/network.h"
#include "random_graph.h"
#include "support/arithmetic.h"

namespace insitu::testing {
namespace {

/// Windows, padding and reshapes at symbolic sizes, which random graphs have few of.
Sample windows_of_any_size(uint64_t seed) {
  Random random(seed);
  Network net;
  Builder& b = net.builder;
  const ValueId x = b.input("x", {DType::F32, {1, 2, b.input_size("h"), b.input_size("w")}});
  const ValueId wide = net.convolve(x, 3, 3, random.between(1, 2));
  const ValueId pooled = ops::max_pool(b, wide, {{2, 2}, Network::window(1, 0)});
  const ValueId flat = ops::reshape(b, pooled, {product(b.shape(pooled))});
  return {net.finish({flat}), {net.noise({1, 2, random.between(3, 7), random.between(3, 7)})}};
}

Sample sample_for_bounds(uint64_t seed) {
  Sample sample = seed % 4 == 0 ? windows_of_any_size(seed) : random_sample(seed);
  if (seed % 3 == 0) sample.graph = optimized(std::move(sample.graph));
  return sample;
}

Kernel* any_kernel(Graph& graph, Random& random) {
  std::vector<Kernel*> kernels;
  for_each_node(graph.body, [&](Node& node) {
    if (node.kernel() != nullptr && !node.kernel()->pieces.empty())
      kernels.push_back(node.kernel());
  });
  return kernels.empty() ? nullptr : random.among(kernels);
}

/// Changes one node with this operation. Returns false if the kernel that it picks has none.
bool change_a_node(Graph& graph, Random& random, ScalarOp op,
                   const std::function<Scalar(ScalarNode)>& change) {
  Kernel* kernel = any_kernel(graph, random);
  if (kernel == nullptr) return false;
  std::vector<Scalar> nodes;
  for_each_body(*kernel, [&](const Scalar& body) {
    visit(body, [&](const Scalar& node) {
      if (node->op == op && !(node->indices.empty() && node->args.empty())) nodes.push_back(node);
    });
  });
  if (nodes.empty()) return false;
  const Scalar chosen = random.among(nodes);
  rewrite_bodies(*kernel, [&](const Scalar& node) {
    return node.get() == chosen.get() ? change(*node) : node;
  });
  return true;
}

bool shift_a_load(Graph& graph, Random& random) {
  return change_a_node(graph, random, ScalarOp::Load, [&](ScalarNode load) {
    Index& index = load.indices[random.below(load.indices.size())];
    index = index + random.among<int64_t>({-2, -1, 1, 2});
    return Scalar(load);
  });
}

bool bend_a_load(Graph& graph, Random& random) {
  return change_a_node(graph, random, ScalarOp::Load, [&](ScalarNode load) {
    Index& index = load.indices[random.below(load.indices.size())];
    index = random.among<Index>({index * 2, mod(index * 3, 5), max(index, 2 - index), index * index,
                                 random.among(load.indices)});
    return Scalar(load);
  });
}

bool loosen_a_guard(Graph& graph, Random& random) {
  return change_a_node(graph, random, ScalarOp::Guard, [&](ScalarNode guarded) {
    const Scalar condition = guarded.args[0];
    if (condition->op == ScalarOp::And) {
      guarded.args[0] = condition->args[random.below(2)];
    } else {
      guarded.op = ScalarOp::Select;
    }
    return Scalar(guarded);
  });
}

/// A copy of the piece writes one step further, so that every element is still written.
bool shift_a_store(Graph& graph, Random& random) {
  Kernel* kernel = any_kernel(graph, random);
  if (kernel == nullptr || kernel->result.rank() == 0) return false;
  Piece piece = random.among(kernel->pieces);
  Index& index = piece.write[random.below(piece.write.size())];
  index = index + random.among<int64_t>({-1, 1});
  kernel->pieces.push_back(piece);
  return true;
}

enum class Outcome : uint8_t { Finished, Refused, Strayed };

Outcome run_sample(const Graph& graph, const Sample& sample, std::vector<Tensor>& results) {
  try {
    results = interpret(graph, sample.inputs);
    return Outcome::Finished;
  } catch (const InternalError&) {
    return Outcome::Strayed;
  } catch (const Error&) {
    return Outcome::Refused;
  }
}

TEST(Bounds, OfSoundGraphsNeedNoTestAtEachElement) {
  for (uint64_t seed = 0; seed < 200; ++seed) {
    Sample sample = sample_for_bounds(seed);
    const BoundsTests tests = secure_bounds(sample.graph);
    // A random graph may take a size or a count of trips from data, which only a test can bound.
    EXPECT_TRUE(tests.of_sizes == 0 || seed % 4 != 0) << "seed " << seed << "\n"
                                                      << to_string(sample.graph);
    EXPECT_EQ(tests.of_elements, std::vector<std::string>()) << "seed " << seed;
  }
}

TEST(DamagedBounds, EachStrayAccessIsStoppedAndNoOtherCallIsRefused) {
  constexpr std::array kDamages = {
      std::pair("shifted loads", &shift_a_load), std::pair("bent loads", &bend_a_load),
      std::pair("guards", &loosen_a_guard), std::pair("stores", &shift_a_store)};
  const int64_t count =
      ceil_divide(count_from_environment("INSITU_DAMAGED", 1000), kDamages.size());
  std::vector<Sample> samples;
  for (uint64_t seed = 0; seed < 100; ++seed) samples.push_back(sample_for_bounds(seed));
  Random random(1);
  for (const auto& [name, damage] : kDamages) {
    int64_t strayed = 0;
    int64_t by_sizes = 0;
    for (int64_t done = 0; done < count;) {
      const Sample& sample = samples[random.below(samples.size())];
      Graph graph = sample.graph;
      if (!damage(graph, random)) continue;
      ++done;
      std::vector<Tensor> expected;
      const Outcome before = run_sample(graph, sample, expected);
      const BoundsTests tests = secure_bounds(graph);
      std::vector<Tensor> results;
      const Outcome after = run_sample(graph, sample, results);
      ASSERT_EQ(after, before == Outcome::Finished ? before : Outcome::Refused) << name << "\n"
                                                                                << to_string(graph);
      ASSERT_TRUE(same_bytes(results, expected)) << name << "\n" << to_string(graph);
      if (before != Outcome::Strayed) continue;
      ++strayed;
      by_sizes += tests.of_elements.empty() ? 1 : 0;
    }
    fmt::print("{}: {} damaged, {} stray and are stopped, {} of those by a test of the sizes\n",
               name, count, strayed, by_sizes);
    EXPECT_GT(strayed, count / 10) << name;
  }
}

TEST(Bounds, GeneratedCodeMakesTheTests) {
  for (const bool is_affine : {true, false}) {
    Network net;
    Builder& b = net.builder;
    const ValueId x = b.input("x", {DType::F32, {b.input_size("n")}});
    Graph graph = net.finish({b.compute({4}, [&](const Indices& i) {
      return b.at(x, {is_affine ? i[0] + 1 : mod(i[0] * 2, 5)});
    })});
    const BoundsTests tests = secure_bounds(graph);
    EXPECT_EQ(tests.of_elements.empty(), is_affine);
    const Plan plan = unchecked_plan(graph, {});
    const Tensor enough = net.noise({5});
    EXPECT_TRUE(same_bytes(run_generated_code(plan, {enough}, true), interpret(graph, {enough})));
    EXPECT_THROW(run_generated_code(plan, {net.noise({4})}, false), Error);
  }
}

}  // namespace
}  // namespace insitu::testing
