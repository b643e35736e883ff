#include "tvm/moves.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <random>
#include <set>
#include <tuple>
#include <utility>

#include "kernel/interpreter.h"
#include "tvm/optimizations.h"

namespace insitu::tvm {
namespace {

constexpr int64_t kSampleSize = 128;
/// How many sets of numbers an element is evaluated on.
constexpr int64_t kTrials = 32;
/// Past this many terms of reductions and stages, or elements of a table, nothing is proved.
constexpr int64_t kMostExpansions = 256;
constexpr int64_t kMostTableElements = 1 << 16;

using Point = std::vector<int64_t>;

Point sample_values(const Indices& indices) {
  Point values;
  for (const Index& index : indices) values.push_back(at_sample_sizes(index));
  return values;
}

Indices as_indices(const Point& point) { return {point.begin(), point.end()}; }

int64_t count_points(const Indices& axes) { return at_sample_sizes(product(extents_of(axes))); }

/// The first point, the next and the last along each axis, one in the middle, and the very last.
std::vector<Point> sample_points(const Point& extents) {
  if (std::any_of(extents.begin(), extents.end(), [](int64_t n) { return n <= 0; })) return {};
  const size_t rank = extents.size();
  std::vector<Point> points(2 * rank + 3, Point(rank, 0));
  for (size_t d = 0; d < rank; ++d) {
    points[1 + d][d] = std::min<int64_t>(1, extents[d] - 1);
    points[1 + rank + d][d] = points.back()[d] = extents[d] - 1;
    points[1 + 2 * rank][d] = extents[d] / 2;
  }
  return points;
}

/// Numbers that nearly any change would show in: small, fractional and extreme, of both signs.
/// Each variable meets them all, and in another order than the other variables.
Tensor trial_values(DType dtype, size_t variable) {
  std::vector<uint64_t> bits;
  for (const double value : {-3.0, -0.7, 0.0, 0.3, 1.0, 2.5, 100.0}) {
    bits.push_back(number(dtype, value)->bits);
  }
  for (const ScalarOp extreme : {ScalarOp::Min, ScalarOp::Max}) {
    bits.push_back(identity(extreme, dtype)->bits - (is_float(dtype) ? 1 : 0));
  }
  const Tensor values = Tensor::allocate(dtype, {kTrials});
  const auto width = static_cast<size_t>(size_of(dtype));
  std::minstd_rand random(variable + 1);
  for (size_t trial = 0; trial < kTrials; ++trial) {
    if (trial % bits.size() == 0) std::shuffle(bits.begin(), bits.end(), random);
    std::memcpy(values.data + trial * width, &bits[trial % bits.size()], width);
  }
  return values;
}

bool same_bytes(const Tensor& a, const Tensor& b) {
  return a.byte_count() == b.byte_count() &&
         std::memcmp(a.data, b.data, static_cast<size_t>(a.byte_count())) == 0;
}

bool has_load_over(const Scalar& body, const Indices& axes) {
  bool found = false;
  visit(body, [&](const Scalar& part) {
    if (!part->is_load()) return;
    for (const Index& index : part->indices) {
      for (const Index& axis : axes) found = found || index.uses(axis);
    }
  });
  return found;
}

/// Which iteration of a piece writes an element.
struct Writer {
  enum class Kind : uint8_t { None, Known, Unknown };
  Kind kind = Kind::Unknown;
  Point iteration;
};

/// It is known where each of the piece's indices is a multiple of one axis, plus an offset.
Writer find_writer(const Piece& piece, const Point& element) {
  if (count_points(piece.axes) <= 0) return {Writer::Kind::None};
  if (!piece.lookups.empty()) return {};
  const Point extents = sample_values(extents_of(piece.axes));
  std::vector<std::optional<int64_t>> solved(extents.size());
  for (size_t d = 0; d < element.size(); ++d) {
    const std::optional<Affine> index = as_affine(piece.write[d], piece.axes);
    if (!index) return {};
    int64_t rest = element[d] - at_sample_sizes(index->offset);
    bool has_axis = false;
    for (size_t k = 0; k < extents.size(); ++k) {
      const int64_t stride = at_sample_sizes(index->strides[k]);
      if (stride == 0 || extents[k] == 1) continue;
      if (std::exchange(has_axis, true) || solved[k]) return {};
      solved[k] = rest / stride;
      rest %= stride;
    }
    if (rest != 0) return {Writer::Kind::None};
  }
  Point iteration;
  for (size_t k = 0; k < extents.size(); ++k) {
    // Along an axis that repeats the write, the last iteration is the one that stays.
    iteration.push_back(solved[k].value_or(extents[k] - 1));
    if (iteration[k] < 0 || iteration[k] >= extents[k]) return {Writer::Kind::None};
  }
  return {Writer::Kind::Known, std::move(iteration)};
}

/// The piece's own loads that may give it elements of `source`.
std::vector<Scalar> loads_from(const Node& node, const Piece& piece, ValueId source) {
  std::vector<Scalar> loads;
  visit(piece.body, [&](const Scalar& part) {
    if (!part->is_load()) return;
    if (part->source.kind == Source::Kind::Operand &&
        node.operands[static_cast<size_t>(part->source.number)] != source)
      return;
    const auto is_same = [&](const Scalar& other) {
      return other->op == part->op && other->source == part->source &&
             other->indices == part->indices;
    };
    if (std::none_of(loads.begin(), loads.end(), is_same)) loads.push_back(part);
  });
  return loads;
}

/// Whether a load is of an operand, at indices that the piece's axes alone decide.
bool is_direct(const Scalar& load, const Piece& piece) {
  Indices axes = piece.axes;
  for (const Index& index : load->indices) collect_axes(index, axes);
  return load->source.kind == Source::Kind::Operand && axes.size() == piece.axes.size();
}

/// Whether each point of the piece has an element of its own: each axis is one whole index.
bool reads_each_once(const Scalar& load, const Piece& piece) {
  return std::all_of(piece.axes.begin(), piece.axes.end(), [&](const Index& axis) {
    return axis.extent() == 1 ||
           std::any_of(load->indices.begin(), load->indices.end(), [&](const Index& index) {
             return !(index - axis).uses_axes() || !(index + axis).uses_axes();
           });
  });
}

}  // namespace

int64_t at_sample_sizes(const Index& index) {
  return evaluate(index, [](const AtomNode& size) {
    return std::min(size.at_most.value_or(kSampleSize), kSampleSize);
  });
}

/// Evaluates one element of a kernel, with a variable for each element that it loads.
class MoveFinder::Probe {
 public:
  struct Outcome {
    bool is_witness = false;
    Scalar load;  ///< The element of the source that it always equals, if that is known.
  };

  Probe(MoveFinder& finder, const Node& node, ValueId source)
      : finder_(finder), node_(node), source_(source) {}

  Outcome run(const Piece& piece, const Point& iteration) {
    const Scalar element = lower(substitute(piece.body, piece.axes, as_indices(iteration)), false);
    if (is_undecided_) return {};
    const Tensor values = evaluate_trials(element);
    for (size_t i = 0; i < variables_.size(); ++i) {
      if (!loads_[i] || !same_bytes(values, variables_[i])) continue;
      if (loads_[i]->source.kind == Source::Kind::Result) return {};
      if (operand_of(loads_[i]) == source_) return {.load = loads_[i]};
    }
    return {.is_witness = true};
  }

 private:
  ValueId operand_of(const Scalar& load) const {
    return node_.operands[static_cast<size_t>(load->source.number)];
  }

  Tensor evaluate_trials(const Scalar& element) const {
    if (element->is_load()) return variables_[static_cast<size_t>(element->source.number)];
    Kernel kernel{{}, {}, {element.dtype(), {kTrials}}, {{trial_, trial_, element}}};
    for (const Tensor& values : variables_) kernel.operands.push_back({values.dtype, {kTrials}});
    return interpret(kernel, variables_);
  }

  /// It stands for `loaded` or, if that is null, for a value that is no fixed element of anything.
  Scalar new_variable(DType dtype, const Scalar& loaded = {}) {
    variables_.push_back(trial_values(dtype, variables_.size()));
    loads_.push_back(loaded);
    return load(Source::operand(variables_.size() - 1), dtype, trial_);
  }

  Scalar give_up(DType dtype) {
    is_undecided_ = true;
    return integer(dtype, 0);
  }

  /// `x` has no free axis. It is an expression over the trials afterwards.
  Scalar lower(const Scalar& x, bool is_position) {
    const std::pair key(x.get(), is_position);
    if (const auto found = lowered_.find(key); found != lowered_.end()) return found->second.second;
    Scalar result = dispatch(x, is_position);
    lowered_[key] = {x, result};
    return result;
  }

  Scalar dispatch(const Scalar& x, bool is_position) {
    if (x->is_load()) return lower_load(x, is_position);
    if (x->op == ScalarOp::Lookup) return lower_lookup(x, is_position);
    if (x->op == ScalarOp::Reduce) return lower_reduction(x, is_position);
    if (x->op == ScalarOp::IndexValue) return integer(DType::I64, at_sample_sizes(x->indices[0]));
    if (x->op == ScalarOp::Guard) {
      const Scalar condition = lower(x->args[0], is_position);
      if (condition->op == ScalarOp::Constant)
        return lower(x->args[condition->bits != 0 ? 1 : 2], is_position);
    }
    ScalarNode node = *x;
    for (Scalar& argument : node.args) argument = lower(argument, is_position);
    return Scalar(std::move(node));
  }

  Scalar lower_load(const Scalar& x, bool is_position) {
    Point at;
    for (const Index& index : x->indices) at.push_back(at_sample_sizes(index));
    if (x->source.kind == Source::Kind::Local) {
      if (x->op != ScalarOp::Load || ++expansions_ > kMostExpansions) return give_up(x.dtype());
      const Stage& stage = node_.kernel()->locals[static_cast<size_t>(x->source.number)];
      return lower(substitute(stage.body, stage.axes, as_indices(at)), is_position);
    }
    const bool is_operand = x->source.kind == Source::Kind::Operand;
    if (is_operand && (is_position || operand_of(x) != source_)) {
      if (Scalar known = constant_element(x, at)) return known;
      if (is_position && finder_.is_foldable_[operand_of(x)]) return give_up(x.dtype());
    }
    Scalar& variable = by_element_[{is_operand ? operand_of(x) : ValueId(), x->op, x.dtype(), at}];
    if (!variable) {
      ScalarNode fixed = *x;
      fixed.indices = as_indices(at);
      variable = new_variable(x.dtype(), Scalar(std::move(fixed)));
    }
    return variable;
  }

  /// Single numbers, masks and tables of positions are put in. Weights stay variables.
  Scalar constant_element(const Scalar& x, const Point& at) {
    const ValueId operand = operand_of(x);
    const TensorType& type = finder_.graph_.type(operand);
    const std::optional<int64_t> count = type.element_count().as_constant();
    if (x->op != ScalarOp::Load || !finder_.is_foldable_[operand] || !count ||
        *count > (is_float(type.dtype) ? 1 : kMostTableElements))
      return {};
    const std::optional<Tensor> table = finder_.constants_.constant(operand);
    if (!table) return {};
    int64_t offset = 0;
    for (size_t d = 0; d < at.size(); ++d) {
      if (at[d] < 0 || at[d] >= table->shape[d]) return {};
      offset += at[d] * table->strides[d];
    }
    uint64_t bits = 0;
    std::memcpy(&bits, table->data + offset, static_cast<size_t>(size_of(type.dtype)));
    return constant_bits(type.dtype, bits);
  }

  Scalar lower_lookup(const Scalar& x, bool is_position) {
    const int64_t extent = count_points(x->indices);
    int64_t position = 0;
    if (extent != 1 && has_load_over(x->args[1], x->indices)) {
      const Tensor trials = evaluate_trials(lower(x->args[0], true));
      Point positions(kTrials);
      std::memcpy(positions.data(), trials.data, kTrials * sizeof(int64_t));
      position = positions[0];
      if (std::count(positions.begin(), positions.end(), position) < kTrials)
        return new_variable(x.dtype());
      if (position < 0 || position >= extent) return give_up(x.dtype());
    }
    return lower(substitute(x->args[1], x->indices, {position}), is_position);
  }

  Scalar lower_reduction(const Scalar& x, bool is_position) {
    const int64_t terms = count_points(x->indices);
    const Scalar& term = x->args[0];
    bool chooses = false;
    for (const Scalar* part = &term; !chooses; part = (*part)->args.data()) {
      chooses = (*part)->op == ScalarOp::Guard || (*part)->op == ScalarOp::Select;
      if ((*part)->op != ScalarOp::Cast) break;
    }
    // It combines several elements, unless a condition leaves just one of them.
    if (terms > 1 && !chooses && has_load_over(term, x->indices) && !is_position)
      return new_variable(x.dtype());
    expansions_ += std::clamp<int64_t>(terms, 0, kMostExpansions + 1);
    if (expansions_ > kMostExpansions) return give_up(x.dtype());
    const Point extents = sample_values(extents_of(x->indices));
    Scalar total = identity(x->reducer, term.dtype());
    for (int64_t k = 0; k < terms; ++k) {
      const Scalar one = substitute(term, x->indices, delinearize(k, as_indices(extents)));
      total = binary(x->reducer, total, lower(one, is_position));
    }
    return cast(x.dtype(), total);
  }

  MoveFinder& finder_;
  const Node& node_;
  ValueId source_;
  Indices trial_ = make_axes({kTrials});
  std::vector<Tensor> variables_;
  std::vector<Scalar> loads_;  ///< What each variable stands for.
  std::map<std::tuple<ValueId, ScalarOp, DType, Point>, Scalar> by_element_;
  /// The first of each pair keeps its key's address in use.
  std::map<std::pair<const ScalarNode*, bool>, std::pair<Scalar, Scalar>> lowered_;
  int64_t expansions_ = 0;
  bool is_undecided_ = false;
};

MoveFinder::MoveFinder(const Graph& graph)
    : graph_(graph),
      definitions_(graph.values.size()),
      is_foldable_(foldable_values(graph)),
      constants_({[this](ValueId value) -> const Value& { return graph_.values[value]; },
                  [this](ValueId value) { return definitions_[value]; }}) {
  for_each_node(graph.body, [&](const Node& node) {
    for (const ValueId result : node.results) definitions_[result] = &node;
  });
}

std::vector<Move> MoveFinder::moves_of(const Node& node) {
  std::vector<Move> moves;
  if (node.is_kept() || graph_.type(node.results[0]).element_count() == 0) return moves;
  for (const ValueId operand : std::set(node.operands.begin(), node.operands.end())) {
    // A builtin has no kernel to find a witness in.
    std::optional<Move> move = node.kernel() != nullptr ? move_from(node, operand) : Move{operand};
    if (move) moves.push_back(std::move(*move));
  }
  return moves;
}

std::optional<Move> MoveFinder::move_from(const Node& node, ValueId source) {
  const Kernel& kernel = *node.kernel();
  Move move{source};
  int64_t moved = 0;
  bool has_loads = false;
  for (const Piece& piece : kernel.pieces) {
    const std::vector<Scalar> loads = loads_from(node, piece, source);
    if (loads.empty()) continue;
    moved += count_points(piece.axes);
    const bool is_only =
        !std::exchange(has_loads, true) && loads.size() == 1 && is_direct(loads[0], piece);
    move.may_repeat = !is_only || !reads_each_once(loads[0], piece);
    if (is_only && kernel.is_plain()) move.load = loads[0];
  }
  if (!has_loads || moved < at_sample_sizes(kernel.result.element_count())) return {};

  // Nothing overwrites the last iteration of the last piece, wherever that writes.
  const Piece& last = kernel.pieces.back();
  const std::vector<Point> ends = sample_points(sample_values(extents_of(last.axes)));
  if (!ends.empty() && Probe(*this, node, source).run(last, ends.back()).is_witness) return {};

  bool is_known = true;
  for (const Point& element : sample_points(sample_values(kernel.result.shape))) {
    Probe::Outcome outcome;
    for (auto piece = kernel.pieces.rbegin(); piece != kernel.pieces.rend(); ++piece) {
      const Writer writer = find_writer(*piece, element);
      if (writer.kind == Writer::Kind::None) continue;
      if (writer.kind == Writer::Kind::Known)
        outcome = Probe(*this, node, source).run(*piece, writer.iteration);
      break;
    }
    if (outcome.is_witness) return {};
    is_known = is_known && outcome.load;
    move.samples.push_back({element, outcome.load});
  }
  if (!is_known) move.samples.clear();
  return move;
}

}  // namespace insitu::tvm
