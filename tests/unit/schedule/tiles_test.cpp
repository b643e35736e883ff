// Tile programs compute their kernels, and the tile checker can fail: it meets damaged programs,
// with the tile interpreter as the judge.

#include "check/tiles.h"

#include <gtest/gtest.h>

#include <array>
#include <numeric>

#include "../memory/random_graph.h"
#include "driver/pipeline.h"
#include "driver/tiles.h"
#include "network.h"
#include "support/arithmetic.h"
#include "tile/interpreter.h"

namespace insitu::testing {
namespace {

using tile::Compute;
using tile::Program;
using tile::Schedule;

/// A kernel with stages, its schedule, and what it gives at some sizes.
struct Specimen {
  Schedule schedule;
  SizeValues sizes;
  std::vector<Tensor> operands;
  Tensor expected;
};

Graph band_of_convolutions(const Index& height, Network& net) {
  ValueId x = net.builder.input("x", {DType::F32, {1, 8, height, 20}});
  ValueId wide = net.convolve(net.convolve(x, 32, 1), 32, 3, 1, 32);
  ValueId narrow = net.convolve(net.convolve(wide, 32, 5, 1, 32), 8, 1);
  return net.finish({ops::max_pool(net.builder, narrow, {{3, 3}, Network::window(2, 1)})});
}

Graph attention(const Index& keys, Network& net) {
  Builder& b = net.builder;
  ValueId queries = b.input("q", {DType::F32, {2, 24, 4}});
  ValueId scores = ops::matmul(b, queries, b.input("k", {DType::F32, {2, 4, keys}}));
  ValueId values = b.input("v", {DType::F32, {2, keys, 8}});
  return net.finish({ops::matmul(b, ops::softmax(b, scores, {2}), values)});
}

Graph causal_attention(const Index& keys, Network& net) {
  Builder& b = net.builder;
  ValueId queries = b.input("q", {DType::F32, {24, 4}});
  ValueId scores = ops::matmul(b, queries, b.input("k", {DType::F32, {4, keys}}));
  ValueId masked = b.compute({24, keys}, [&](const Indices& i) {
    return select(less_equal(index_value(i[1]), index_value(8 * i[0])), b.at(scores, i),
                  identity(ScalarOp::Max, DType::F32));
  });
  ValueId values = b.input("v", {DType::F32, {keys, 8}});
  return net.finish({ops::matmul(b, ops::softmax(b, masked, {1}), values)});
}

Graph normalized_product(const Index& rows, Network& net) {
  Builder& b = net.builder;
  ValueId x = ops::layer_norm(b, b.input("x", {DType::F32, {rows, 96}}), {1}, {}).result;
  return net.finish({ops::softmax(b, ops::matmul(b, x, net.weights({96, 40}, 96)), {1})});
}

void add_specimens(Graph (*make)(const Index&, Network&), int64_t size,
                   std::vector<Specimen>& all) {
  for (bool is_symbolic : {false, true}) {
    for (Target target : imagined_machines()) {
      target.l1_bytes = 2 << 10;
      Network net;
      Graph graph = make(is_symbolic ? net.builder.input_size("n") : size, net);
      optimize_graph(graph, target, {});
      Schedules schedules = schedule_kernels(graph, target);
      for (const Node& node : graph.body.nodes) {
        if (node.kernel() == nullptr || node.kernel()->locals.empty()) continue;
        Specimen specimen{*schedules[node.results[0]], {{"n", size}}};
        for (const TensorType& type : node.kernel()->operands)
          specimen.operands.push_back(net.noise(evaluate(type.shape, specimen.sizes)));
        specimen.expected = interpret(*node.kernel(), specimen.operands, specimen.sizes);
        all.push_back(std::move(specimen));
      }
    }
  }
}

const std::vector<Specimen>& specimens() {
  static const std::vector<Specimen> kAll = [] {
    std::vector<Specimen> all;
    add_specimens(band_of_convolutions, 21, all);
    add_specimens(attention, 300, all);
    add_specimens(causal_attention, 300, all);
    add_specimens(normalized_product, 70, all);
    return all;
  }();
  return kAll;
}

/// One thread in order; a thread that starts in mid-row and then steals; and one that goes
/// backwards.
std::vector<std::vector<int64_t>> deal(int way, int64_t count) {
  std::vector<int64_t> tiles(count);
  std::iota(tiles.begin(), tiles.end(), 0);
  if (way == 1) std::ranges::rotate(tiles, tiles.begin() + (count + 1) / 3);
  if (way == 2) std::ranges::reverse(tiles);
  return {tiles};
}

bool runs_right(const Schedule& schedule, const Specimen& specimen) {
  try {
    return std::ranges::all_of(std::array{1, 0, 2}, [&](int way) {
      auto dealer = [&](int64_t count) { return deal(way, count); };
      return is_close(interpret(schedule, specimen.operands, specimen.sizes, dealer),
                      specimen.expected);
    });
  } catch (const InternalError&) {
    return false;
  }
}

TEST(TilePrograms, AreProvedAndComputeTheirKernels) {
  std::string all;
  for (const Specimen& specimen : specimens()) {
    all += to_string(specimen.schedule);
    EXPECT_EQ(find_tile_fault(specimen.schedule), std::nullopt) << to_string(specimen.schedule);
    EXPECT_TRUE(runs_right(specimen.schedule, specimen)) << to_string(specimen.schedule);
  }
  for (const char* feature : {"slide", "unless kept", "padding", "accumulate", "scaled by", "skip"})
    EXPECT_NE(all.find(feature), std::string::npos) << feature;
}

TEST(TilePrograms, OneThatIsNotProvedGivesWayToThePlainOne) {
  Network net;
  Graph graph = attention(300, net);
  optimize_graph(graph, test_target(), {});
  const Node& node = graph.body.nodes.back();
  Schedules schedules = schedule_kernels(graph, test_target());
  Schedule damaged = *schedules[node.results[0]];
  damaged.scratch_bytes = damaged.scratch_bytes - 64;
  schedules[node.results[0]] = std::make_shared<const Schedule>(damaged);

  std::vector<std::string> notes = check_tiles(graph, schedules, test_target());
  ASSERT_EQ(notes.size(), 1);
  EXPECT_NE(notes[0].find("is within the scratch"), std::string::npos) << notes[0];
  Specimen specimen{*schedules[node.results[0]]};
  for (const TensorType& type : node.kernel()->operands)
    specimen.operands.push_back(net.noise(evaluate(type.shape, {})));
  specimen.expected = interpret(*node.kernel(), specimen.operands);
  EXPECT_TRUE(runs_right(specimen.schedule, specimen));
}

/// The schedule of a product of bytes, on a CPU with these features.
Schedule byte_product(const char* features) {
  Builder b;
  ValueId x = b.input("x", {DType::I8, {12, 64}});
  ValueId w = b.input("w", {DType::I8, {64, 32}});
  ValueId y = b.compute({12, 32}, [&](const Indices& i) {
    return reduce(ScalarOp::Add, {64}, [&](const Indices& k) {
      return cast(DType::I32, b.at(x, {i[0], k[0]})) * cast(DType::I32, b.at(w, {k[0], i[1]}));
    });
  });
  Graph graph = b.finish({y}, {"y"});
  const Target target{.features = features, .vector_registers = 32};
  optimize_graph(graph, target, {});
  return *schedule_kernels(graph, target)[graph.body.nodes.back().results[0]];
}

TEST(DamagedTilePrograms, TheCheckerRejectsALeafThatLoweringCouldNotWrite) {
  const Schedule sound = byte_product("+dotprod,+i8mm");
  ASSERT_EQ(find_tile_fault(sound), std::nullopt);
  ASSERT_NE(to_string(sound).find("smmla"), std::string::npos);
  using Damage = std::function<void(tile::LoopNest&, Encoding&)>;
  const std::vector<std::pair<const char*, Damage>> damages = {
      {"power of two", [](auto& nest, auto&) { nest.lanes = 6; }},
      {"either along", [](auto& nest, auto&) { nest.reduced_columns = 1; }},
      {"rows and vectors", [](auto& nest, auto&) { nest.row_count = 0; }},
      {"whole squares", [](auto& nest, auto&) { nest.transposes = true; }},
      {"that of its sum", [](auto& nest, auto&) { nest.dot = kDotOfShorts; }},
      {"share their data", [](auto& nest, auto&) { std::swap(nest.rows, nest.columns); }},
      {"exactly", [](auto& nest, auto& kept) { nest.dot.depth = kept.dot.depth = 4; }},
      {"exactly", [](auto& nest, auto& kept) { nest.dot.first = kept.dot.first = DType::U8; }}};
  for (const auto& [claim, damage] : damages) {
    Schedule damaged = sound;
    Scalar& sum = damaged.kernel.pieces[0].body;
    Encoding encoding = *sum->encoding;
    damage(std::get<Compute>(damaged.pieces[0].body.back().op).leaves[0].nest, encoding);
    sum = with_encoding(sum, encoding);
    EXPECT_NE(find_tile_fault(damaged).value_or("").find(claim), std::string::npos) << claim;
  }
}

TEST(Encodings, FollowASubstitutionAndARewrite) {
  const Piece piece = byte_product("+dotprod").kernel.pieces[0];
  const Indices axes = make_axes({3, 4, 2, 16});
  const Scalar moved =
      substitute(piece.body, piece.axes, {4 * axes[0] + axes[1], 16 * axes[2] + axes[3]});
  const Scalar sum = rewrite(moved, [](const Scalar& node) {
    return node->is_load() ? load(Source::operand(7), node.dtype(), node->indices) : node;
  });
  EXPECT_EQ(sum->encoding->column, 16 * axes[2] + axes[3]);
  EXPECT_EQ(dot_of(sum).depth, 4);
  EXPECT_EQ(rows_among(axes, sum), Indices(axes.begin(), axes.begin() + 2));
}

/// The parts of a program that can be damaged.
struct Parts {
  std::vector<tile::Statements*> blocks;
  std::vector<Compute*> computes;
  std::vector<tile::Accumulate*> accumulates;
  std::vector<tile::ChunkLoop*> chunk_loops;
  std::vector<tile::Buffer*> buffers;

  explicit Parts(Program& program) {
    add(program.body);
    for (auto& buffer : program.buffers) {
      if (buffer) buffers.push_back(&*buffer);
    }
  }

  void add(tile::Statements& block) {
    blocks.push_back(&block);
    for (auto& [op] : block) {
      if (auto* compute = std::get_if<Compute>(&op)) computes.push_back(compute);
      if (auto* accumulate = std::get_if<tile::Accumulate>(&op)) accumulates.push_back(accumulate);
      if (auto* loop = std::get_if<tile::SlidingLoop>(&op)) add(loop->body);
      if (auto* loop = std::get_if<tile::ChunkLoop>(&op)) {
        chunk_loops.push_back(loop);
        add(loop->body);
      }
    }
  }
};

void nudge(Index& first, Index& second, Random& random) {
  Index& chosen = random.percent(50) ? first : second;
  chosen = chosen + random.among<int64_t>({-2, -1, 1, 2});
}

// Each returns false if it found nothing to damage.

bool move_bounds(Parts& parts, Random& random) {
  Compute& compute = *random.among(parts.computes);
  size_t d = random.below(compute.box.size());
  tile::Bounds& bounds = compute.leaves[random.below(compute.leaves.size())].bounds[d];
  if (random.percent(50)) {
    nudge(bounds.low, bounds.high, random);
  } else {
    nudge(compute.box[d].origin, compute.box[d].extent, random);
  }
  return true;
}

bool move_window(Parts& parts, Random& random) {
  tile::Buffer& buffer = *random.among(parts.buffers);
  size_t d = random.below(buffer.window.size());
  tile::Range old = buffer.window[d];
  nudge(buffer.window[d].origin, buffer.window[d].extent, random);
  // What fills it may go along, as it would in a scheduler that got the window wrong.
  for (Compute* compute : parts.computes) {
    if (compute->destination != Source::result() && d < compute->box.size() &&
        compute->box[d] == old && random.percent(70))
      compute->box[d] = buffer.window[d];
  }
  return true;
}

bool move_buffer(Parts& parts, Random& random) {
  tile::Buffer& buffer = *random.among(parts.buffers);
  Index& stride = buffer.strides[random.below(buffer.strides.size())];
  Index other = random.among(parts.buffers)->offset;
  if (random.percent(25)) {
    stride = stride - 4;
  } else {
    buffer.offset = other != buffer.offset ? other : other + random.among<int64_t>({-64, 64});
  }
  return true;
}

bool change_order(Parts& parts, Random& random) {
  tile::Statements& block = *random.among(parts.blocks);
  size_t movable = block.size() - (&block == parts.blocks[0] ? 1 : 0);
  if (movable < 2) return false;
  size_t first = random.below(movable - 1);
  if (random.percent(25)) {
    block.erase(block.begin() + static_cast<int>(first));
  } else {
    std::swap(block[first], block[first + 1]);
  }
  return true;
}

bool change_reuse(Parts& parts, Random& random) {
  Compute& compute = *random.among(parts.computes);
  if (compute.destination == Source::result()) return false;
  if (compute.slide && random.percent(50)) {
    compute.slide->step = compute.slide->step + random.among<int64_t>({-1, 1});
  } else if (compute.lead > 0) {
    --compute.lead;
  } else {
    return !std::exchange(compute.kept, true);
  }
  return true;
}

bool change_chunks(Parts& parts, Random& random) {
  if (parts.chunk_loops.empty()) return false;
  tile::ChunkLoop& loop = *parts.chunk_loops[0];
  tile::Accumulate& step = *random.among(parts.accumulates);
  if (loop.skip && random.percent(25)) {
    loop.skip->powers = step.stage;
  } else if (random.percent(25)) {
    loop.size += random.among<int64_t>({-1, 1});
  } else if (random.percent(25) || (!step.scale && !step.correction)) {
    loop.total = loop.total - 1;
  } else {
    step.scale = {};
    step.correction.reset();
  }
  return true;
}

TEST(DamagedTilePrograms, TheCheckerRejectsEachThatTheInterpreterFindsWrong) {
  constexpr std::array kDamages = {
      std::pair("bounds", &move_bounds),  std::pair("windows", &move_window),
      std::pair("offsets", &move_buffer), std::pair("order", &change_order),
      std::pair("reuse", &change_reuse),  std::pair("chunks", &change_chunks)};
  int64_t count = ceil_divide(count_from_environment("INSITU_DAMAGED", 1000), kDamages.size());
  Random random(1);
  for (const auto& [name, damage] : kDamages) {
    int64_t wrong = 0;
    int64_t rejected = 0;
    for (int64_t done = 0; done < count;) {
      const Specimen& specimen = specimens()[random.below(specimens().size())];
      Schedule damaged = specimen.schedule;
      Parts parts(damaged.pieces[0]);
      if (!damage(parts, random)) continue;
      ++done;
      bool is_wrong = !runs_right(damaged, specimen);
      bool is_rejected = find_tile_fault(damaged).has_value();
      ASSERT_TRUE(is_rejected || !is_wrong) << name << "\n" << to_string(damaged);
      wrong += static_cast<int>(is_wrong);
      rejected += static_cast<int>(is_rejected);
    }
    fmt::print("{}: {} damaged, {} wrong, {} rejected\n", name, count, wrong, rejected);
    EXPECT_GT(wrong, count / 10) << name;
  }
}

TEST(DamagedTilePrograms, TheSanitizerSeesAWrongReadOfScratch) {
  Network net;
  const Graph graph = optimized(attention(300, net));
  const std::vector<Tensor> inputs = {net.noise({2, 24, 4}), net.noise({2, 4, 300}),
                                      net.noise({2, 300, 8})};
  Plan plan = unchecked_plan(graph, {});
  EXPECT_TRUE(is_close(run_generated_code(plan, inputs, true)[0], interpret(graph, inputs)[0]));

  // Each stage now lies over the one before, within the scratch.
  tile::SharedSchedule& schedule = plan.kernels[graph.body.nodes.back().results[0]].schedule;
  Schedule damaged = *schedule;
  for (tile::Buffer* buffer : Parts(damaged.pieces[0]).buffers) buffer->offset = 0;
  schedule = std::make_shared<const Schedule>(damaged);
  EXPECT_NO_THROW(run_generated_code(plan, inputs, false));
  try {
    run_generated_code(plan, inputs, true);
    ADD_FAILURE() << "the sanitizer let it through";
  } catch (const std::exception& error) {
    EXPECT_NE(std::string(error.what()).find(" of local"), std::string::npos) << error.what();
  }
}

}  // namespace
}  // namespace insitu::testing
