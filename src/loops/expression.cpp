#include "loops/expression.h"

#include <algorithm>
#include <set>

#include "kernel/quantization.h"
#include "kernel/small_index.h"
#include "loops/arithmetic.h"
#include "loops/dots.h"

namespace insitu::loops {
namespace {

/// The most multiply-adds that the body of a reduction's innermost loop is unrolled to.
constexpr int64_t kUnrolledSteps = 100;

bool has_fused_multiply_add(DType dtype) { return dtype == DType::F32 || dtype == DType::F64; }

/// A register tile of a matmul, where the loop's own instructions would be a good share of all.
bool is_tight(const Scalar& reduction, size_t points) {
  const Scalar& term = reduction->args[0];
  auto is_plain = [](const Scalar& factor) {
    return (factor->op == ScalarOp::Cast ? factor->args[0] : factor)->is_load();
  };
  return points >= 8 && term->is_product() && std::ranges::all_of(term->args, is_plain);
}

Register start_of(Writer& w, const Scalar& reduction, int32_t lanes) {
  return w.constant({register_dtype(reduction.dtype()), lanes},
                    static_cast<int64_t>(identity(reduction->reducer, reduction.dtype())->bits));
}

void collect_unconditional(ScalarOp op, const Scalar& node, std::set<const ScalarNode*>& seen,
                           std::vector<Scalar>& found) {
  if (!seen.insert(node.get()).second) return;
  if (node->op == op) found.push_back(node);
  if (node->is_fallback) {
    for (size_t i = 0; i < 2; ++i) collect_unconditional(op, node->args[i], seen, found);
    return;
  }
  if (node->op == ScalarOp::Reduce || node->op == ScalarOp::Guard || node->op == ScalarOp::Lookup)
    return;
  for (const Scalar& arg : node->args) collect_unconditional(op, arg, seen, found);
}

}  // namespace

std::vector<Scalar> find_unconditional(ScalarOp op, const Scalar& body) {
  std::set<const ScalarNode*> seen;
  std::vector<Scalar> found;
  collect_unconditional(op, body, seen, found);
  return found;
}

Point Point::with(const Indices& more_axes, const Indices& more_values) const {
  Point point{axes, values, lanes, known};
  point.axes.insert(point.axes.end(), more_axes.begin(), more_axes.end());
  point.values.insert(point.values.end(), more_values.begin(), more_values.end());
  return point;
}

Evaluator::Evaluator(TaskScope& scope, const tile::LoopNest& nest, const Scalar& body)
    : scope_(scope), frame_(scope.frame), writer_(scope.frame.writer()), nest_(nest) {
  // Where a result is rounded to an integer, the last bit of a sum can change it by a whole step.
  visit(body, [&](const Scalar& node) {
    bool rounds = node->op >= ScalarOp::Floor && node->op <= ScalarOp::Trunc;
    bool truncates =
        node->op == ScalarOp::Cast && is_float(node->args[0].dtype()) && !is_float(node.dtype());
    // A sum's own rounding already decides which way its ties fall.
    if ((rounds && find_unconditional(ScalarOp::Reduce, node).empty()) ||
        (truncates && !as_quantization(node)))
      may_fuse_ = false;
  });
}

Lanes Evaluator::make_lanes(int64_t count, const std::optional<Index>& remaining) {
  if (count == 1) return {};
  auto lanes = static_cast<int32_t>(count);
  auto [entry, fresh] = lane_axes_.try_emplace(count);
  if (fresh)
    entry->second = frame_.bind(count, writer_.pure(Op::LaneNumbers, {DType::I64, lanes}, {}));
  if (!remaining) return {entry->second, lanes};
  Register real = writer_.convert(DType::I32, frame_.value(min(*remaining, count)));
  return {entry->second, lanes, less(writer_.pure(Op::LaneNumbers, {DType::I32, lanes}, {}), real)};
}

Register Evaluator::evaluate(const Scalar& node, Point& point) {
  if (auto found = point.known.find(node.get()); found != point.known.end()) return found->second;
  Register value = compute(node, point);
  return point.known[node.get()] = value;
}

Location Evaluator::location(const Scalar& load, const Point& point) {
  auto [entry, fresh] = locations_.try_emplace(load.get());
  if (fresh) entry->second = {load, locate(scope_.buffers.at(load->source), load->indices)};
  const Location& general = entry->second.second;
  return {point.resolve(general.bytes), point.resolve(general.position)};
}

void Evaluator::load_across(const Scalar& load, const std::vector<Point*>& points) {
  const Lanes& lanes = points[0]->lanes;
  Location first = location(load, *points[0]);
  int64_t width = size_of(load.dtype());
  for (int64_t r = 1; r < lanes.count; ++r) {
    if (!location(load, *points[r]).follows(first, r * width)) return;
  }
  if (!frame_.varies(first.bytes)) return;
  const Buffer& buffer = scope_.buffers.at(load->source);
  std::vector<Register> vectors;
  for (int64_t column = 0; column < lanes.count; ++column)
    vectors.push_back(read(frame_, buffer, across(first, lanes, column, width), lanes, false));
  transpose(vectors);
  for (int64_t r = 0; r < lanes.count; ++r) points[r]->known[load.get()] = vectors[r];
}

Register Evaluator::compute(const Scalar& node, Point& point) {
  const std::vector<Scalar>& args = node->args;
  Type element{register_dtype(node.dtype())};
  switch (node->op) {
    case ScalarOp::Constant:
      return writer_.constant(element, static_cast<int64_t>(node->bits));
    case ScalarOp::IndexValue:
      return frame_.value(point.resolve(node->indices[0]));
    case ScalarOp::Load:
      return read(frame_, scope_.buffers.at(node->source), location(node, point), point.lanes,
                  node->source != scope_.written);
    case ScalarOp::LoadBytes: {
      const TensorType& source = scope_.buffers.at(node->source).type;
      Point inner = point;  // What it comes to know is of nodes that do not outlive this call.
      return evaluate(expand_load_bytes(node, source.dtype, source.shape), inner);
    }
    case ScalarOp::Lookup: {
      Register position = evaluate(args[0], point);
      Register found = writer_.variable(writer_.constant({element.dtype, point.lanes.count}, 0));
      look_up(node->indices[0], position, point, [&](Point& inner) {
        writer_.store(writer_.widen(evaluate(args[1], inner), point.lanes.count), found);
      });
      return writer_.load({element.dtype, point.lanes.count}, found);
    }
    case ScalarOp::Reduce: {
      std::vector<Point> points = {point};
      reduce(node, points);
      return points[0].known.at(node.get());
    }
    case ScalarOp::Select:
    case ScalarOp::Guard:
      return choose(node, point);
    case ScalarOp::Cast:
      if (Register code = quantize(node, point)) return code;
      return lower_cast(node.dtype(), args[0].dtype(), evaluate(args[0], point));
    case ScalarOp::Bitcast:
      return writer_.bitcast(element.dtype, evaluate(args[0], point));
    default:
      break;
  }
  if (Register agreed = compare_alike(node, point)) return agreed;
  if (node->op == ScalarOp::Add && may_fuse_ && has_fused_multiply_add(node.dtype())) {
    size_t product = args[1]->op == ScalarOp::Mul ? 1 : 0;
    return add_or_fuse(evaluate(args[1 - product], point), args[product], point);
  }
  std::vector<Register> values;
  for (const Scalar& arg : args) values.push_back(evaluate(arg, point));
  return lower_operation(node->op, args[0].dtype(), values);
}

Register Evaluator::quantize(const Scalar& node, Point& point) {
  auto there = as_quantization(node);
  auto found = there ? there : as_round_trip(node);
  if (!found) return {};
  Register value = evaluate(found->value, point);
  Register zero = evaluate(found->zero, point);
  return there ? lower_quantization(found->dtype, value, zero)
               : lower_round_trip(found->dtype, value, zero);
}

Register Evaluator::compare_alike(const Scalar& node, const Point& point) {
  if ((node->op != ScalarOp::Less && node->op != ScalarOp::LessEqual) || point.lanes.count == 1)
    return {};
  auto left = as_small_index(node->args[0]);
  auto right = as_small_index(node->args[1]);
  if (!left || !right) return {};
  Index slack = point.resolve(*right - *left) - (node->op == ScalarOp::Less ? 1 : 0);
  Index whole_vectors = floor_div(slack, point.lanes.count);
  if (!frame_.varies(slack) || frame_.varies(whole_vectors)) return {};
  return less(writer_.integer(-1), frame_.value(whole_vectors));
}

Register Evaluator::add_or_fuse(Register sum, const Scalar& term, Point& point) {
  if (term->op != ScalarOp::Mul) return sum + evaluate(term, point);
  Register left = evaluate(term->args[0], point);
  return writer_.apply(Op::MulAdd, {left, evaluate(term->args[1], point), sum});
}

void Evaluator::where(Register condition, const Point& point,
                      const std::function<void(Point&)>& body) {
  Point inner = point;
  if (condition.is_vector()) {
    inner.lanes.mask = point.lanes.mask ? point.lanes.mask & condition : condition;
    condition = writer_.pure(Op::Any, {DType::Bool}, {inner.lanes.mask});
  }
  writer_.branch(condition, [&] { body(inner); });
}

Register Evaluator::choose(const Scalar& node, Point& point) {
  Register condition = evaluate(node->args[0], point);
  if (auto decided = writer_.known(condition))
    return evaluate(node->args[*decided != 0 ? 1 : 2], point);
  Type type{register_dtype(node.dtype()), point.lanes.count};
  if (node->is_fallback) {
    Register usual = writer_.widen(evaluate(node->args[1], point), type.lanes);
    Register value = writer_.variable(usual);
    where(~condition, point, [&](Point& inner) {
      writer_.store(select(condition, usual, evaluate(node->args[2], inner)), value);
    });
    return writer_.load(type, value);
  }
  auto side = [&](const Scalar& choice, Register taken) {
    if (node->op == ScalarOp::Select || choice->op == ScalarOp::Constant)
      return evaluate(choice, point);
    Register value = writer_.variable(writer_.constant(type, 0));
    where(taken, point, [&](Point& inner) {
      writer_.store(writer_.widen(evaluate(choice, inner), type.lanes), value);
    });
    return writer_.load(type, value);
  };
  Register if_true = side(node->args[1], condition);
  return select(condition, if_true, side(node->args[2], ~condition));
}

void Evaluator::look_up(const Index& axis, Register position, const Point& point,
                        const std::function<void(Point&)>& body) {
  Register extent = frame_.value(axis.extent());
  Register valid = less(writer_.bitcast(DType::U64, position), writer_.bitcast(DType::U64, extent));
  where(~valid, point, [&](Point& failed) {
    writer_.loop(writer_.integer(0), writer_.integer(position.type.lanes), [&](Register lane) {
      Register bad = position.is_vector() ? writer_.lane(failed.lanes.mask, lane) : ~valid;
      writer_.branch(
          bad, [&] { frame_.fault(scope_.lookup_fault, writer_.lane(position, lane), extent); });
    });
  });
  where(valid, point, [&](Point& found) {
    Point inner = found.with({axis}, {frame_.bind(axis.extent(), position)});
    body(inner);
  });
}

void Evaluator::sweep(const Indices& axes, size_t unrolled_from, Indices values,
                      const std::function<void(const Indices&)>& body) {
  size_t next = values.size();
  if (next == axes.size()) {
    body(values);
    return;
  }
  const Index& extent = axes[next].extent();
  values.emplace_back();
  auto at = [&](const Index& value) {
    values[next] = value;
    sweep(axes, unrolled_from, values, body);
  };
  if (next < unrolled_from) {
    frame_.loop(extent, extent, at);
    return;
  }
  for (int64_t value = 0; value < extent.constant_term(); ++value) at(value);
}

void Evaluator::in_long_trips(const Index& extent, const EachTrip& each_trip,
                              const std::function<void(const Index&)>& body) {
  constexpr int64_t kSteps = 4;
  Index trips = floor_div(extent, kSteps);
  frame_.loop(trips, trips, [&](const Index& trip) {
    if (each_trip) each_trip(kSteps);
    for (int64_t step = 0; step < kSteps; ++step) body(trip * kSteps + step);
  });
  Index rest = mod(extent, kSteps);
  if (rest != 0) frame_.loop(rest, rest, [&](const Index& step) { body(trips * kSteps + step); });
}

int64_t Evaluator::steps_in_run(const Scalar& reduction, const Index& axis, const Point& point) {
  constexpr int64_t kShortestRun = 16;
  for (const Scalar& load : find_unconditional(ScalarOp::Load, reduction->args[0])) {
    const Index bytes = location(load, point).bytes;
    for (const Term& term : bytes.terms()) {
      for (const Atom& atom : term.atoms) {
        if (atom->kind != AtomKind::FloorDiv || atom->left != axis) continue;
        const int64_t run = atom->right.as_constant().value_or(0);
        if (run >= kShortestRun && exact_div(axis.extent(), run)) return run;
      }
    }
  }
  return 0;
}

void Evaluator::accumulate(const Scalar& node, std::vector<Point>& points,
                           const std::vector<Register>& sums, int32_t lanes) {
  Type type{register_dtype(node.dtype()), lanes};
  const Scalar& term = node->args[0];
  // The sum of a block shares its loads between the points, as any other does.
  for (const Scalar& inner : find_unconditional(ScalarOp::Reduce, term)) {
    if (!points[0].known.contains(inner.get()) && nest_.reduced_columns == 0) reduce(inner, points);
  }
  for (size_t i = 0; i < points.size(); ++i) {
    Register sum = writer_.load(type, sums[i]);
    Register next =
        node->reducer == ScalarOp::Add && has_fused_multiply_add(node.dtype())
            ? add_or_fuse(sum, term, points[i])
            : lower_operation(node->reducer, node.dtype(), {sum, evaluate(term, points[i])});
    bool partial = nest_.reduced_columns > 0 && points[i].lanes.mask;
    writer_.store(partial ? select(points[i].lanes.mask, next, sum) : next, sums[i]);
  }
}

void Evaluator::reduce(const Scalar& node, std::vector<Point>& points, const EachTrip& each_trip) {
  int32_t lanes = points[0].lanes.count;
  if (lanes == 1 && nest_.reduced_columns > 0) {
    reduce_along_lanes(node, points);
    return;
  }
  std::optional<DotWriter> dots;
  if (nest_.dot && dot_of(node)) dots.emplace(*this, scope_, node, points);
  Indices axes(node->indices.begin(), node->indices.end() - (dots ? 1 : 0));
  size_t unrolled_from = axes.size();
  for (auto steps = static_cast<int64_t>(points.size()); unrolled_from > 0; --unrolled_from) {
    auto extent = axes[unrolled_from - 1].extent().as_constant();
    if (!extent || *extent > 7 || steps * *extent > kUnrolledSteps) break;
    steps *= *extent;
  }
  std::vector<Register> sums;
  for (size_t i = 0; i < points.size() && !dots; ++i)
    sums.push_back(writer_.variable(start_of(writer_, node, lanes)));
  auto step = [&](const Indices& values) {
    std::vector<Point> inner;
    for (const Point& point : points) inner.push_back(point.with(axes, values));
    dots ? dots->add(inner) : accumulate(node, inner, sums, lanes);
  };
  if (!axes.empty() && unrolled_from == axes.size() && is_tight(node, points.size())) {
    sweep({axes.begin(), axes.end() - 1}, axes.size(), {}, [&](Indices values) {
      values.emplace_back();
      auto run_from = [&](const Index& first, const Index& count) {
        in_long_trips(count, each_trip, [&](const Index& last) {
          values.back() = first + last;
          step(values);
        });
      };
      const Index& extent = axes.back().extent();
      const int64_t run = steps_in_run(node, axes.back(), points[0]);
      if (run == 0) return run_from(0, extent);
      const Index runs = floor_div(extent, run);
      frame_.loop(runs, runs, [&](const Index& i) { run_from(i * run, run); });
    });
  } else {
    sweep(axes, unrolled_from, {}, [&](const Indices& values) {
      if (each_trip) each_trip(1);
      step(values);
    });
  }
  if (dots) return dots->finish(points);
  for (size_t i = 0; i < points.size(); ++i)
    points[i].known[node.get()] = writer_.load({register_dtype(node.dtype()), lanes}, sums[i]);
}

void Evaluator::reduce_along_lanes(const Scalar& node, std::vector<Point>& points) {
  const Indices& axes = node->indices;
  auto first_column = axes.end() - static_cast<int>(std::min(nest_.reduced_columns, axes.size()));
  Indices extents = extents_of({first_column, axes.end()});
  Index count = product(extents);
  auto lanes = static_cast<int32_t>(nest_.lanes);
  // Each point has several sums, so that no addition waits for the one before.
  std::vector<std::vector<Register>> sums(nest_.vectors);
  for (auto& group : sums) {
    for (size_t i = 0; i < points.size(); ++i)
      group.push_back(writer_.variable(start_of(writer_, node, lanes)));
  }
  sweep({axes.begin(), first_column}, axes.size(), {}, [&](const Indices& outer) {
    auto step = [&](const Index& first, const Lanes& real, const std::vector<Register>& group) {
      Indices values = outer;
      for (const Index& value : delinearize(first + real.lane, extents)) values.push_back(value);
      std::vector<Point> inner;
      for (const Point& point : points) {
        inner.push_back(point.with(axes, values));
        inner.back().lanes = real;
      }
      accumulate(node, inner, group, lanes);
    };
    int64_t block = lanes * nest_.vectors;
    Index blocks = floor_div(count, block);
    frame_.loop(blocks, blocks, [&](const Index& i) {
      for (int64_t v = 0; v < nest_.vectors; ++v)
        step(i * block + v * lanes, make_lanes(lanes), sums[v]);
    });
    if (exact_div(count, block)) return;
    frame_.loop(
        ceil_div(count, lanes) - blocks * nest_.vectors, nest_.vectors, [&](const Index& i) {
          Index first = blocks * block + i * lanes;
          step(first,
               exact_div(count, lanes) ? make_lanes(lanes) : make_lanes(lanes, count - first),
               sums[0]);
        });
  });
  auto combine = [&](Register a, Register b) {
    return lower_operation(node->reducer, node.dtype(), {a, b});
  };
  for (size_t i = 0; i < points.size(); ++i) {
    Register total;
    for (const auto& group : sums) {
      Register sum = writer_.load({register_dtype(node.dtype()), lanes}, group[i]);
      total = total ? combine(total, sum) : sum;
    }
    while (total.is_vector()) {
      Type half{total.type.dtype, total.type.lanes / 2};
      Register low = writer_.pure(Op::Slice, half, {total}, 0);
      total = combine(low, writer_.pure(Op::Slice, half, {total}, half.lanes));
    }
    points[i].known[node.get()] = total;
  }
}

}  // namespace insitu::loops
