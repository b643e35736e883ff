#include <algorithm>
#include <cmath>
#include <map>
#include <optional>

#include "transform/derived_values.h"
#include "transform/expressions.h"
#include "transform/fold.h"
#include "transform/passes.h"

namespace insitu::passes {
namespace {

/// What it costs to compute an element apart from any sum, in multiply-adds.
constexpr double kElementCost = 16;
/// A rewrite must save this share of the product, and of one of fixed size so many multiply-adds.
constexpr double kLeastShare = 0.25;
constexpr double kLeastSaving = 1 << 16;
constexpr int kMostDepth = 8;
/// The most multiply-adds that a compile spends on one product of two weights.
constexpr double kMostFoldedSteps = 1 << 28;

/// The weights of a product: a constant's element for each `input` and `output`.
struct Weights {
  Scalar element;
  Index input;
  Index output;

  /// Those for a range of the inputs.
  Weights from(const Index& first, const Index& count) const {
    const Index fewer = Index::axis(count);
    return {substitute(element, {input}, {first + fewer}), fewer, output};
  }
};

/// A way to multiply a value by weights along one dimension.
struct Projection {
  double cost = 0;  ///< The multiply-adds that it brings, less those that it makes needless.
  /// Makes the product, which has the value's other dimensions and then the outputs.
  std::function<ValueId()> make;
};

Indices without(Indices indices, size_t dimension) {
  indices.erase(indices.begin() + static_cast<int>(dimension));
  return indices;
}

/// The dimension of a load that is indexed by just this axis, if no other index uses it.
std::optional<size_t> dimension_along(const Scalar& load, const Index& axis) {
  const Indices& at = load->indices;
  const auto found = std::ranges::find(at, axis);
  const bool is_alone =
      std::ranges::count_if(at, [&](const Index& index) { return index.uses(axis); }) == 1;
  return found != at.end() && is_alone ? std::optional<size_t>(found - at.begin()) : std::nullopt;
}

/// A load of a whole run of channels, and whether it stands in a sum.
struct ChannelLoad {
  Scalar load;
  size_t dimension = 0;
  bool is_summed = false;
};

/// Whether the formula is linear in loads along `channel`, and treats all channels alike.
bool collect_linear(const Scalar& x, const Index& channel, bool is_summed,
                    std::vector<ChannelLoad>& loads) {
  const auto is_linear = [&](const Scalar& part) {
    return collect_linear(part, channel, is_summed || x->op == ScalarOp::Reduce, loads);
  };
  const auto is_scaled = [&](const Scalar& part, const Scalar& by) {
    return !uses_axis(by, channel) && is_linear(part);
  };
  switch (x->op) {
    case ScalarOp::Load: {
      const std::optional<size_t> dimension = dimension_along(x, channel);
      if (dimension) loads.push_back({x, *dimension, is_summed});
      return dimension && reads_operand(x);
    }
    case ScalarOp::Add:
    case ScalarOp::Sub:
      return is_linear(x->args[0]) && is_linear(x->args[1]);
    case ScalarOp::Mul:
      return is_scaled(x->args[0], x->args[1]) || is_scaled(x->args[1], x->args[0]);
    case ScalarOp::Lookup:
      return is_scaled(x->args[1], x->args[0]);
    case ScalarOp::Reduce:
      return x->reducer == ScalarOp::Add && is_linear(x->args[0]);
    default:
      return false;
  }
}

class Projector {
 public:
  explicit Projector(Graph& graph) : editor_(graph), derived_(editor_) {}

  void run() {
    editor_.expand_kernels([&](Node& node, std::vector<Node>& before) {
      reader_ = &node;
      before_ = &before;
      derived_.start(node, before);
      if (plain_piece(node) != nullptr) rewrite_product(node.kernel()->pieces[0]);
      if (!node.is_kept() && node.kernel()->locals.empty())
        definitions_[node.results[0]] = {node.kernel()->pieces, &before};
    });
    editor_.finish();
  }

 private:
  struct Definition {
    std::vector<Piece> pieces;
    const std::vector<Node>* block = nullptr;
  };

  double typical(const Index& size) const { return static_cast<double>(editor_.typical(size)); }

  void rewrite_product(Piece& piece) {
    const std::optional<Contraction> found = find_contraction(editor_, piece);
    if (!found || found->sum.dtype() != DType::F32 || found->sum->indices.size() != 1 ||
        found->data.dtype() != DType::F32 || found->shared.dtype() != DType::F32 ||
        !editor_.is_constant(value_read(found->shared)))
      return;
    const Weights weights{found->shared, found->sum->indices[0], piece.axes[found->lane_axis]};
    const ValueId data = value_read(found->data);
    const std::optional<size_t> dimension = dimension_along(found->data, weights.input);
    const Index products = product(extents_of(piece.axes)) * weights.input.extent();
    if (!dimension || uses_axis(found->data, weights.output) ||
        axes_used_by(weights.element, piece.axes) != Indices{weights.output} ||
        editor_.type(data).shape[*dimension] != weights.input.extent() ||
        products != editor_.type(data).element_count() * weights.output.extent() ||
        std::ranges::count(reads_in(piece.body), data,
                           [](const Read& read) { return value_read(read.load); }) != 1)
      return;
    const std::optional<Projection> way = through(data, *dimension, weights, 0);
    const double saving = way ? typical(products) - way->cost : 0;
    if (saving <= kLeastShare * typical(products) ||
        (products.is_constant() && saving < kLeastSaving) ||
        !is_moderate(value_read(weights.element)))
      return;
    const Indices at = concatenated(without(found->data->indices, *dimension), {weights.output});
    piece.body = replace_node(piece.body, found->sum, editor_.at(way->make(), at));
    editor_.update_operands(*reader_);
  }

  /// Whether a constant's products with another such are far from overflow and underflow.
  bool is_moderate(ValueId constant) {
    constexpr float kRange = 1 << 20;
    const Tensor& tensor = *editor_.graph().values[constant].constant;
    float largest = 0;
    return all_elements<float>(tensor,
                               [&](float each) {
                                 largest = std::max(largest, std::abs(each));
                                 return std::abs(each) <= kRange;
                               }) &&
           (largest == 0 || largest * kRange >= 1);
  }

  /// The cheaper of multiplying the value and multiplying what it is made of.
  std::optional<Projection> project(ValueId value, size_t dimension, const Weights& weights,
                                    int depth) {
    const Indices shape = editor_.type(value).shape;
    const double steps = typical(product(shape) * weights.output.extent());
    const Indices others = make_axes(without(shape, dimension));
    Indices at = others;
    at.insert(at.begin() + static_cast<int>(dimension), weights.input);
    const Scalar sum =
        reduce_over(ScalarOp::Add, {weights.input}, editor_.at(value, at) * weights.element);
    const Indices axes = concatenated(others, {weights.output});
    const auto make = [=, this] { return add(axes, sum); };
    if (editor_.is_constant(value)) {
      // The product of two weights is folded, and must be no larger than they are.
      const double sources =
          typical(product(shape) + weights.input.extent() * weights.output.extent());
      const bool folds = steps <= kMostFoldedSteps && typical(product(extents_of(axes))) <= sources;
      return folds && is_moderate(value) ? std::optional(Projection{0, make}) : std::nullopt;
    }
    std::optional<Projection> earlier = through(value, dimension, weights, depth + 1);
    return earlier && earlier->cost < steps ? earlier : Projection{steps, make};
  }

  /// Multiplies the sources of a value that only this product needs. Where the value is a concat
  /// along the dimension, each part meets its own weights, and the results are added.
  std::optional<Projection> through(ValueId value, size_t dimension, const Weights& weights,
                                    int depth) {
    const auto found = definitions_.find(value);
    if (found == definitions_.end() || found->second.block != before_ || depth > kMostDepth ||
        editor_.users(value) != 1 || editor_.is_pinned(value))
      return std::nullopt;
    const Indices shape = editor_.type(value).shape;
    std::vector<Projection> parts;
    Index first = 0;
    for (const Piece& piece : found->second.pieces) {
      if (piece.axes.size() != shape.size() || !piece.lookups.empty() || !piece.sequential.empty())
        return std::nullopt;
      const Index& channel = piece.axes[dimension];
      Indices write = piece.axes;
      write[dimension] = first + channel;
      if (piece.write != write || !channel.extent().is_constant() ||
          without(extents_of(piece.axes), dimension) != without(shape, dimension))
        return std::nullopt;
      auto part = through_formula(piece, dimension, weights.from(first, channel.extent()), depth);
      if (!part) return std::nullopt;
      parts.push_back(std::move(*part));
      first = first + channel.extent();
    }
    if (first != shape[dimension] || parts.empty()) return std::nullopt;
    if (parts.size() == 1) return parts[0];
    double cost = 0;
    for (const Projection& part : parts) cost += part.cost;
    return Projection{cost, [=, this] {
                        const Indices axes =
                            concatenated(make_axes(without(shape, dimension)), {weights.output});
                        Scalar sum;
                        for (const Projection& part : parts) {
                          const Scalar term = editor_.at(part.make(), axes);
                          sum = sum ? sum + term : term;
                        }
                        return add(axes, sum);
                      }};
  }

  /// A linear formula gives the product if each of its loads is replaced by that load's product.
  std::optional<Projection> through_formula(const Piece& piece, size_t dimension,
                                            const Weights& weights, int depth) {
    const Index& channel = piece.axes[dimension];
    const Indices others = without(piece.axes, dimension);
    std::vector<ChannelLoad> loads;
    if (!collect_linear(piece.body, channel, false, loads)) return std::nullopt;
    double work = kElementCost;
    for (const Scalar& sum : reductions_in(piece.body))
      work += typical(product(extents_of(sum->indices)));
    double cost =
        work * typical(product(extents_of(others)) * (weights.output.extent() - channel.extent()));
    std::map<std::pair<ValueId, size_t>, Projection> sources;
    for (const ChannelLoad& each : loads) {
      const ValueId source = value_read(each.load);
      if (sources.contains({source, each.dimension})) continue;
      // The typical sizes say nothing of a source that grows with others, as a cache of keys does.
      Indices sizes;
      collect_sizes(product(extents_of(others)), sizes);
      const size_t own_sizes = sizes.size();
      collect_sizes(editor_.type(source).element_count(), sizes);
      if (editor_.type(source).shape[each.dimension] != channel.extent() ||
          sizes.size() > own_sizes || (each.is_summed && !editor_.is_constant(source)))
        return std::nullopt;
      std::optional<Projection> way = project(source, each.dimension, weights, depth);
      if (!way) return std::nullopt;
      cost += way->cost;
      sources[{source, each.dimension}] = std::move(*way);
    }
    return Projection{
        cost, [=, this] {
          std::map<std::pair<ValueId, size_t>, ValueId> made;
          for (const auto& [key, way] : sources) made[key] = way.make();
          const Scalar body = rewrite(piece.body, [&](const Scalar& node) {
            const auto along = reads_operand(node) ? dimension_along(node, channel) : std::nullopt;
            if (!along) return node;
            return editor_.at(made.at({value_read(node), *along}),
                              concatenated(without(node->indices, *along), {weights.output}));
          });
          return add(concatenated(others, {weights.output}), body);
        }};
  }

  ValueId add(const Indices& axes, const Scalar& body) {
    return value_read(derived_.copy(axes, body, "projected", Node::Purpose::None));
  }

  Editor editor_;
  DerivedValues derived_;
  std::map<ValueId, Definition> definitions_;
  Node* reader_ = nullptr;
  const std::vector<Node>* before_ = nullptr;
};

}  // namespace

void project_first(Graph& graph, const OptimizeOptions& /*options*/) { Projector(graph).run(); }

}  // namespace insitu::passes
