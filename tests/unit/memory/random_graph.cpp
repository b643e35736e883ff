#include "random_graph.h"

#include <algorithm>
#include <cstring>

#include "ops/creation.h"
#include "ops/elementwise.h"
#include "ops/indexing.h"
#include "ops/linear_algebra.h"
#include "ops/loop.h"
#include "ops/reduction.h"
#include "ops/sorting.h"

namespace insitu::testing {
namespace {

constexpr DType kType = DType::I32;
constexpr int64_t kLargestSize = 5;
constexpr int64_t kMostElements = 200;

Scalar whole(int64_t value) { return integer(kType, value); }

Tensor random_tensor(DType dtype, std::vector<int64_t> shape, Random& random) {
  Tensor tensor = Tensor::allocate(dtype, std::move(shape));
  for (int64_t i = 0; i < tensor.element_count(); ++i) {
    int64_t number = dtype == DType::Bool ? random.between(0, 1) : random.between(-999, 999);
    uint64_t bits = number;
    if (is_float(dtype)) bits = encode_float(static_cast<double>(number) / 500, dtype);
    std::memcpy(tensor.data + i * size_of(dtype), &bits, size_of(dtype));
  }
  return tensor;
}

class Generator {
 public:
  explicit Generator(uint64_t seed)
      : random_(seed),
        grows_(random_.percent(10)),
        b_(grows_ ? ImportOptions{.max_dims = {{"past", 8}}} : ImportOptions{}) {}

  Sample generate() {
    bool symbolic = random_.percent(40);
    auto size = [&](const char* name) {
      return symbolic ? b_.input_size(name) : Index(random_.between(2, kLargestSize));
    };
    Index n = size("n");
    Index m = random_.percent(30) ? n : size("m");
    add_input("x", {n, m});
    add_input("y", random_.among<Indices>({{n, m}, {m, n}, {2, n, m}, {m}, {n, 4}}));
    pool_.push_back(b_.constant(random_tensor(kType, {4, 3}, random_)));
    bool recurs = random_.percent(10);
    if (recurs) add_input("h", {3, 3});
    if (grows_) add_input("cache", {2, b_.input_size("past"), 3});
    ValueIds inputs(pool_);
    grow(random_.between(2, 10));
    ValueIds outputs;
    if (recurs) outputs.push_back(like({3, 3}));
    if (grows_) outputs.push_back(keep(ops::concat(b_, {inputs.back(), like({2, 1, 3})}, 1)));
    size_t carried = outputs.size();
    grow(random_.between(1, 8));
    outputs.push_back(pool_.back());
    while (random_.percent(50)) outputs.push_back(pick());
    for (size_t i = carried; i < outputs.size(); ++i) {
      if (random_.percent(40)) outputs[i] = digest(outputs[i]);  // Keeps the work in the arena.
    }
    std::vector<std::string> names;
    while (names.size() < outputs.size()) names.push_back(fmt::format("output{}", names.size()));
    Graph graph = b_.finish(outputs, names);
    for (size_t i = 0; i < 2; ++i) {
      if (random_.percent(40)) graph.donated.push_back(graph.body.parameters[i]);
    }
    for (size_t i = 0; i < carried; ++i) graph.carried.push_back({2 + i, i});
    // Large typical sizes make the schedule cut tiles.
    for (Symbol& symbol : graph.symbols) symbol.typical = symbol.size.name() == "past" ? 4 : 300;
    std::vector<Tensor> tensors = random_inputs(graph, random_);
    return {std::move(graph), std::move(tensors)};
  }

 private:
  using Maker = ValueId (Generator::*)(ValueId);

  void add_input(const std::string& name, Indices shape) {
    pool_.push_back(b_.input(name, {kType, std::move(shape)}));
  }

  ValueId keep(ValueId value) {
    auto largest = [](const AtomNode&) { return kLargestSize; };
    size_t rank = b_.rank(value);
    if (rank >= 1 && rank <= 4 && evaluate(product(b_.shape(value)), largest) <= kMostElements) {
      pool_.push_back(value);
    }
    return value;
  }

  ValueId pick() {
    size_t recent = random_.percent(70) ? std::min<size_t>(3, pool_.size()) : pool_.size();
    return pool_[pool_.size() - 1 - random_.below(recent)];
  }

  int64_t axis_of(ValueId x) { return static_cast<int64_t>(random_.below(b_.rank(x))); }

  ValueId like(const Indices& shape) {
    for (int tries = 0; tries < 6; ++tries) {
      ValueId x = pick();
      if (b_.shape(x) == shape) return x;
      if (product(b_.shape(x)) == product(shape) && shape != Indices{0} && product(shape) != 0) {
        return keep(b_.compute(shape, [&](const Indices& i) {
          return b_.at(x, delinearize(linearize(i, shape), b_.shape(x)));
        }));
      }
    }
    Scalar seed = b_.at(digest(pick()), {});
    return keep(b_.compute(shape, [&](const Indices& i) {
      return seed + cast(kType, index_value(linearize(i, shape)));
    }));
  }

  /// A scalar that depends on each element and on its position.
  ValueId digest(ValueId x) {
    return b_.compute({}, [&](const Indices&) {
      return reduce(ScalarOp::Add, b_.shape(x), [&](const Indices& i) {
        return b_.at(x, i) * cast(kType, index_value(linearize(i, b_.shape(x)) * 2 + 1));
      });
    });
  }

  void grow(int64_t count) {
    static const std::vector<std::tuple<const char*, Maker, int>> kMakers = {
        {"map", &Generator::map, 10},          {"combine", &Generator::combine, 10},
        {"reshape", &Generator::reshape, 5},   {"permute", &Generator::permute, 4},
        {"slice", &Generator::slice, 5},       {"split", &Generator::split, 3},
        {"flip", &Generator::flip, 2},         {"broadcast", &Generator::broadcast, 2},
        {"bytes", &Generator::reinterpret, 2}, {"concat", &Generator::concat, 7},
        {"pad", &Generator::pad, 2},           {"update", &Generator::update, 4},
        {"scatter", &Generator::scatter, 2},   {"staged", &Generator::staged, 5},
        {"fused", &Generator::fused, 4},       {"other", &Generator::other, 3},
        {"if", &Generator::branch, 3},         {"loop", &Generator::loop, 2},
        {"select", &Generator::select_rows, 1}};
    for (; count > 0; --count) {
      auto [label, maker, weight] = random_.among(kMakers);
      while (random_.between(0, 9) >= weight)
        std::tie(label, maker, weight) = random_.among(kMakers);
      b_.set_origin(label, {});
      keep((this->*maker)(pick()));
    }
  }

  ValueId map(ValueId x) {
    return ops::elementwise(b_, x, [&](const Scalar& a) { return a * whole(3) - whole(7); });
  }

  ValueId combine(ValueId x) { return ops::binary(b_, ScalarOp::Sub, x, like(b_.shape(x))); }

  ValueId reshape(ValueId x) {
    Indices shape = b_.shape(x);
    if (random_.percent(30)) return ops::expand_dims(b_, x, {axis_of(x) + 1});
    if (shape.size() > 1 && random_.percent(60)) {
      size_t d = random_.below(shape.size() - 1);
      shape[d] = shape[d] * shape[d + 1];
      shape.erase(shape.begin() + static_cast<int>(d) + 1);
    } else if (auto half = exact_div(shape.back(), 2)) {
      shape.back() = 2;
      shape.push_back(*half);
    } else {
      std::reverse(shape.begin(), shape.end());
    }
    return ops::reshape(b_, x, shape);
  }

  ValueId permute(ValueId x) {
    ops::Axes order = ops::axes_from(0, b_.rank(x));
    std::swap(order.back(), order[random_.below(order.size())]);
    return ops::permute(b_, x, order);
  }

  ops::Slice some_slice(ValueId x) {
    return {axis_of(x), random_.between(0, 1),
            random_.among<int64_t>({2, -1, INT64_MAX, INT64_MAX}), random_.percent(30) ? 2 : 1};
  }

  ValueId slice(ValueId x) { return ops::slice(b_, x, {some_slice(x)}); }

  ValueId split(ValueId x) {
    int64_t axis = axis_of(x);
    Index size = b_.shape(x)[axis];
    Index half = floor_div(size, 2);
    ValueIds parts = ops::split(b_, x, axis, {half, size - half});
    if (random_.percent(40)) {
      for (int64_t i : {0, 1}) parts[i] = ops::slice(b_, x, {{axis, i, INT64_MAX, 2}});
    }
    keep(map(parts[0]));
    return random_.percent(50) ? parts[1] : map(parts[1]);
  }

  ValueId flip(ValueId x) { return ops::flip(b_, x, {axis_of(x)}); }

  ValueId broadcast(ValueId x) {
    return ops::broadcast_to(b_, x, ops::inserted(b_.shape(x), 0, 2));
  }

  ValueId reinterpret(ValueId x) {
    Index count = product(b_.shape(x));
    DType dtype = random_.among<DType>({DType::I16, DType::U8, DType::U32, kType});
    Index skipped = provably_less(1, count) ? random_.between(0, 4) : 0;
    Index left = floor_div(count * 4 - skipped, size_of(dtype));
    ValueId view = ops::view_bytes(b_, x, {dtype, {left}}, skipped);
    if (random_.percent(50)) keep(map(x));
    return ops::cast(b_, view, kType);
  }

  ValueId concat(ValueId x) {
    int64_t axis = axis_of(x);
    ValueIds parts{x};
    do {
      Indices shape = b_.shape(x);
      if (random_.percent(40)) shape[axis] = random_.between(1, 2);
      ValueId part = random_.percent(50) ? like(shape) : map(like(shape));
      parts.insert(random_.percent(80) ? parts.end() : parts.begin(), part);
      keep(ops::concat(b_, parts, axis));
    } while (parts.size() < 4 && random_.percent(30));
    return pool_.back();
  }

  ValueId pad(ValueId x) {
    ops::Padding padding;
    for (size_t d = 0; d < b_.rank(x); ++d) {
      padding.before.emplace_back(random_.between(0, 1));
      padding.after.emplace_back(random_.between(0, 1));
    }
    return ops::pad(b_, x, padding);
  }

  ValueId update(ValueId x) {
    ops::Slice part = some_slice(x);
    if (random_.percent(25)) {
      return ops::update_slice(b_, x, ops::slice(b_, x, {{part.axis, 0, -1}}),
                               {{part.axis, 1, INT64_MAX}});
    }
    ValueId old = ops::slice(b_, x, {part});
    return ops::update_slice(b_, x, random_.percent(50) ? map(old) : like(b_.shape(old)), {part});
  }

  ValueId scatter(ValueId x) {
    if (b_.shape(x)[0] == 0) return x;
    ValueId data = like(b_.shape(x));
    ValueId rows = b_.compute(b_.shape(x), [&](const Indices& i) {
      Scalar low_bits = cast(DType::I64, b_.at(data, i) & whole(255));
      return binary(ScalarOp::Rem, low_bits, index_value(b_.shape(x)[0]));
    });
    if (random_.percent(30)) return ops::gather_elements(b_, x, rows, 0);
    return ops::scatter_elements(b_, x, rows, like(b_.shape(x)), 0,
                                 random_.percent(50) ? ops::Combiner(ScalarOp::Add) : std::nullopt);
  }

  /// As fusion makes them: rows staged, and then reduced into rows of some width.
  ValueId staged(ValueId x) {
    Indices shape = b_.shape(x);
    Indices stage_axes = make_axes(shape);
    Indices staged_at = stage_axes;
    if (random_.percent(20)) staged_at[0] = shape[0] - 1 - staged_at[0];
    Kernel kernel{.operands = {b_.type(x)}, .result = b_.type(x)};
    kernel.locals.push_back({stage_axes, load(Source::operand(0), kType, staged_at) * whole(5)});
    if (random_.percent(50)) kernel.result.shape.back() = random_.between(1, 6);
    Indices axes = make_axes(kernel.result.shape);
    bool mirrors = random_.percent(15);
    Scalar body = reduce(ScalarOp::Add, {shape.back()}, [&](const Indices& k) {
      Indices at = axes;
      at.back() = k[0];
      if (mirrors) at[0] = shape[0] - 1 - at[0];
      return load(Source::local(0), kType, at) * cast(kType, index_value(k[0] + axes.back() + 1));
    });
    if (kernel.result.shape == shape && random_.percent(50)) {
      body = body + load(Source::operand(0), kType, axes);
    }
    kernel.pieces.push_back({axes, axes, body});
    TensorType type = kernel.result;
    return b_.add({.op = std::move(kernel), .operands = {x}}, {type})[0];
  }

  /// Arithmetic with a movement folded into its loads.
  ValueId fused(ValueId x) {
    Indices shape = b_.shape(x);
    auto d = static_cast<size_t>(axis_of(x));
    Index size = shape[d];
    Index half = floor_div(size, 2);
    int64_t kind = random_.between(0, 4);
    if (kind < 3) shape[d] = half;
    return b_.compute(shape, [&](const Indices& i) {
      auto at = [&](const Index& index) {
        Indices moved = i;
        moved[d] = index;
        return b_.at(x, moved);
      };
      if (kind == 0) return -at(i[d] + random_.between(0, 1) * half);
      if (kind == 1) return at(i[d] * 2) - at(i[d] * 2 + 1);
      if (kind == 2) return at(i[d]) - at(i[d] + half);
      if (kind == 3) return at(i[d]) - at(size - 1 - i[d]);
      return guard(in_range(i[d] - 1, 0, size), at(i[d] - 1), whole(1));
    });
  }

  ValueId other(ValueId x) {
    switch (random_.between(0, 3)) {
      case 0:
        return ops::cumulative(b_, ScalarOp::Add, x, {axis_of(x), false, random_.percent(50)});
      case 1:
        return ops::sort(b_, x, axis_of(x), false);
      case 2:
        return ops::matmul(b_, x, like({b_.shape(x).back(), b_.shape(x).back()}));
      default:
        return ops::binary(b_, ScalarOp::Sub, x,
                           ops::reduce(b_, ScalarOp::Max, x, {{axis_of(x)}, true}));
    }
  }

  /// Runs `body` in an inner block, whose values are forgotten afterwards.
  ValueIds scoped(const ValueIds& parameters, const ValueIds& models) {
    ValueIds outer = pool_;
    ++depth_;
    for (ValueId parameter : parameters) keep(parameter);
    grow(random_.between(0, 3));
    ValueIds results;
    for (ValueId model : models) results.push_back(like(b_.shape(model)));
    --depth_;
    pool_ = std::move(outer);
    return results;
  }

  ValueId branch(ValueId x) {
    if (depth_ >= 2) return map(x);
    ValueId condition = ops::elementwise(
        b_, digest(pick()), [](const Scalar& sum) { return equal(sum & whole(4), whole(0)); });
    ValueIds models{x};
    if (random_.percent(40)) models.push_back(pick());
    If choice;
    for (Block* block : {&choice.then_block, &choice.else_block}) {
      b_.begin_block();
      *block = b_.end_block(scoped({}, models));
    }
    std::vector<TensorType> types;
    for (ValueId model : models) types.push_back(b_.type(model));
    ValueIds results = b_.add({.op = std::move(choice), .operands = {condition}}, types);
    keep(results.back());
    return results[0];
  }

  ValueId loop(ValueId x) {
    if (depth_ >= 2) return map(x);
    int64_t trips = random_.between(0, 3);
    ValueIds initial{x, random_.percent(60) ? like(b_.shape(x)) : pick()};
    ValueIds results =
        ops::counted_loop(b_, trips, initial, [&](const Index& trip, const ValueIds& carried) {
          ValueIds next = scoped(carried, carried);
          if (provably_at_most(std::max<int64_t>(trips, 1), b_.shape(x)[0]) &&
              random_.percent(60)) {
            next[0] =
                ops::with_row(b_, carried[0], 0, trip, map(ops::row_at(b_, next[0], 0, trip)));
          }
          return next;
        });
    keep(results[1]);
    return results[0];
  }

  /// A size that depends on data, with or without a bound.
  ValueId select_rows(ValueId x) {
    Scalar sum = cast(DType::I64, b_.at(digest(x), {}) & whole(3));
    ValueId count = ops::full(b_, {}, min(sum, index_value(b_.shape(x)[0])));
    Indices shape = b_.shape(x);
    shape[0] = b_.bind_size(count, random_.percent(50) ? std::optional(shape[0]) : std::nullopt);
    ValueId rows = b_.compute(shape, [&](const Indices& i) { return b_.at(x, i); });
    return random_.percent(50) ? rows : map(rows);
  }

  Random random_;
  bool grows_;  ///< Whether it carries a cache.
  Builder b_;
  ValueIds pool_;
  int depth_ = 0;
};

}  // namespace

Sample random_sample(uint64_t seed) { return Generator(seed).generate(); }

std::vector<Tensor> random_inputs(const Graph& graph, Random& random) {
  SizeValues sizes;
  for (const Symbol& symbol : graph.symbols) {
    sizes[symbol.size.name()] = random.between(random.percent(10) ? 0 : 2, kLargestSize);
  }
  std::vector<Tensor> inputs;
  for (ValueId input : graph.body.parameters) {
    const TensorType& type = graph.type(input);
    inputs.push_back(random_tensor(type.dtype, evaluate(type.shape, sizes), random));
  }
  return inputs;
}

}  // namespace insitu::testing
