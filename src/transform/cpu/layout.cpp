#include <algorithm>
#include <deque>
#include <map>
#include <numeric>
#include <set>

#include "transform/expressions.h"
#include "transform/passes.h"

namespace insitu::passes {
namespace {

using Order = std::vector<size_t>;

/// Fewer channels than this are not worth running along.
constexpr int64_t kFewestChannels = 8;

Indices permuted(const Indices& list, const Order& order) {
  Indices result;
  for (size_t d : order) result.push_back(list[d]);
  return result;
}

Order natural_order(size_t rank) {
  Order order(rank);
  std::iota(order.begin(), order.end(), 0);
  return order;
}

Order moved(Order order, size_t from, size_t to) {
  size_t item = order[from];
  order.erase(order.begin() + static_cast<int>(from));
  order.insert(order.begin() + static_cast<int>(to), item);
  return order;
}

/// The dimension that is indexed by `axis` plus something that does not change with it.
std::optional<size_t> dimension_along(const Indices& indices, const Index& axis) {
  for (size_t d = 0; d < indices.size(); ++d) {
    if (indices[d].uses(axis) && !(indices[d] - axis).uses(axis)) return d;
  }
  return std::nullopt;
}

class LayoutChooser {
 public:
  explicit LayoutChooser(Graph& graph)
      : editor_(graph),
        links_(graph.values.size()),
        channels_(graph.values.size()),
        reads_(graph.values.size()) {}

  void run() {
    for_each_node(editor_.graph().body, [&](Node& node) {
      if (node.kernel() != nullptr) study(node);
    });
    spread_channels();
    IdVector<ValueId, Order> orders(channels_.size());
    for_each_node(editor_.graph().body, [&](Node& node) {
      if (node.kernel() == nullptr) return;
      ValueId value = node.results[0];
      if (!editor_.is_pinned(value) && node.kernel()->locals.empty())
        orders[value] = choose_order(value);
      apply(node, orders);
      if (editor_.is_pinned(value) && transposes(node)) node.purpose = Node::Purpose::Relayout;
    });
    editor_.finish();
  }

 private:
  /// Two dimensions that some kernel steps along together.
  struct Link {
    size_t own;
    ValueId other;
    size_t others;
  };

  int64_t elements(ValueId value) const {
    return editor_.typical(editor_.type(value).element_count());
  }

  void study(const Node& node) {
    ValueId result = node.results[0];
    const Piece* plain = plain_piece(node);
    auto contraction = plain != nullptr ? find_contraction(editor_, *plain) : std::nullopt;
    if (contraction) seed(result, *plain, *contraction);
    for (const Piece& piece : node.kernel()->pieces) {
      for (const Read& read : reads_in(piece.body)) {
        if (read.load->op != ScalarOp::Load) continue;
        ValueId operand = value_read(read.load);
        reads_[operand].push_back(read.load->indices);
        if (contraction && !read.reduced.empty()) continue;
        // What is enlarged into a value of fixed order is best reordered while it is still small.
        if (editor_.is_pinned(result) && elements(result) > 2 * elements(operand))
          left_as_is_.insert(operand);
        for (const Index& axis : piece.axes) {
          auto written = dimension_along(piece.write, axis);
          auto loaded = dimension_along(read.load->indices, axis);
          if (!written || !loaded) continue;
          links_[result].push_back({*written, operand, *loaded});
          links_[operand].push_back({*loaded, result, *written});
        }
      }
    }
  }

  /// A contraction wants its lanes last in its result, and its data's channels last.
  void seed(ValueId result, const Piece& piece, const Contraction& contraction) {
    const Index& lane_axis = piece.axes[contraction.lane_axis];
    mark(result, contraction.lane_axis);
    if (piece.axes.size() == contraction.lane_axis + 1) return seed_epilogue(piece, lane_axis);
    auto channel = dimension_along(contraction.data->indices, lane_axis);
    if (!channel) channel = dimension_along(contraction.data->indices, contraction.sum->indices[0]);
    if (channel) wanted_.emplace_back(value_read(contraction.data), *channel);
  }

  /// Its epilogue would gather from what has the lanes elsewhere, as from a bias for each head.
  void seed_epilogue(const Piece& piece, const Index& lane_axis) {
    for (const Read& read : reads_in(piece.body)) {
      if (read.load->op != ScalarOp::Load || !read.reduced.empty()) continue;
      const auto lanes = dimension_along(read.load->indices, lane_axis);
      if (lanes && *lanes + 1 < read.load->indices.size())
        wanted_.emplace_back(value_read(read.load), *lanes);
    }
  }

  void mark(ValueId value, size_t dimension) {
    const TensorType& type = editor_.type(value);
    if (channels_[value] || editor_.is_constant(value) ||
        editor_.typical(type.shape[dimension]) < kFewestChannels)
      return;
    channels_[value] = dimension;
    marked_.push_back(value);
  }

  void spread_channels() {
    for (const auto& [value, dimension] : wanted_) mark(value, dimension);
    for (; !marked_.empty(); marked_.pop_front()) {
      ValueId value = marked_.front();
      // A value whose channels are last already imposes nothing on those around it.
      if (*channels_[value] + 1 == editor_.type(value).rank()) continue;
      for (const Link& link : links_[value]) {
        if (link.own == channels_[value] && !left_as_is_.contains(link.other))
          mark(link.other, link.others);
      }
    }
  }

  int divisions_in_reads(ValueId value, const Order& order) const {
    Indices shape = permuted(editor_.type(value).shape, order);
    int count = 0;
    for (const Indices& indices : reads_[value])
      count += count_divisions(linearize(permuted(indices, order), shape));
    return count;
  }

  /// Channels go last. Then dimensions that a reader takes for one go side by side.
  Order choose_order(ValueId value) const {
    size_t rank = editor_.type(value).rank();
    Order order = natural_order(rank);
    if (channels_[value]) order = moved(order, *channels_[value], rank - 1);
    int fewest = divisions_in_reads(value, order);
    for (size_t from = 0; fewest > 0 && from + 1 < rank; ++from) {
      for (size_t to = 0; to + 1 < rank; ++to) {
        Order trial = moved(order, from, to);
        int count = divisions_in_reads(value, trial);
        if (count < fewest) std::tie(fewest, order) = std::tie(count, trial);
      }
    }
    return order == natural_order(rank) ? Order() : order;
  }

  void apply(Node& node, const IdVector<ValueId, Order>& orders) {
    ValueId value = node.results[0];
    Kernel& kernel = *node.kernel();
    rewrite_bodies(kernel, [&](const Scalar& each) {
      if (each->op == ScalarOp::Reduce) return order_reduction(each);
      if (each->op != ScalarOp::Load || each->source.kind == Source::Kind::Local) return each;
      const Order& order = orders[reads_operand(each) ? value_read(each) : value];
      return order.empty() ? each
                           : load(each->source, each.dtype(), permuted(each->indices, order));
    });
    const Order& order = orders[value];
    if (order.empty()) return;
    for (Piece& piece : kernel.pieces) {
      piece.write = permuted(piece.write, order);
      if (piece.axes.size() == order.size() && piece.sequential.empty())
        piece.axes = permuted(piece.axes, order);
    }
    kernel.result.shape = editor_.graph().values[value].type.shape =
        permuted(kernel.result.shape, order);
    editor_.add_suffix(value, "permuted");
  }

  /// Such a copy is tiled for its strides, which the copy of a view into an output would not be.
  bool transposes(const Node& node) const {
    const Piece* piece = plain_piece(node);
    if (piece == nullptr || piece->axes.empty() || piece->body->op != ScalarOp::Load ||
        piece->axes.back().extent() == 1)
      return false;
    auto affine =
        as_affine(linearize(piece->body->indices, editor_.type(value_read(piece->body)).shape),
                  {piece->axes.back()});
    return affine && affine->strides[0] != 1;
  }

  /// Puts the axis with the smallest stride innermost, in the first operand that is not a weight.
  Scalar order_reduction(const Scalar& sum) const {
    for (const Read& read : reads_in(sum)) {
      ValueId value = value_read(read.load);
      if (sum->indices.size() < 2 || read.load->op != ScalarOp::Load || editor_.is_constant(value))
        continue;
      auto affine =
          as_affine(linearize(read.load->indices, editor_.type(value).shape), sum->indices);
      if (!affine || std::any_of(affine->strides.begin(), affine->strides.end(),
                                 [](const Index& stride) { return stride.uses_axes(); })) {
        break;
      }
      Order order = natural_order(sum->indices.size());
      std::stable_sort(order.begin(), order.end(), [&](size_t a, size_t b) {
        return std::abs(editor_.typical(affine->strides[a])) >
               std::abs(editor_.typical(affine->strides[b]));
      });
      ScalarNode changed = *sum;
      changed.indices = permuted(sum->indices, order);
      return Scalar(std::move(changed));
    }
    return sum;
  }

  Editor editor_;
  IdVector<ValueId, std::vector<Link>> links_;
  IdVector<ValueId, std::optional<size_t>> channels_;
  IdVector<ValueId, std::vector<Indices>> reads_;
  std::vector<std::pair<ValueId, size_t>> wanted_;
  std::deque<ValueId> marked_;
  std::set<ValueId> left_as_is_;
};

}  // namespace

void layout(Graph& graph, const OptimizeOptions& /*options*/) { LayoutChooser(graph).run(); }

}  // namespace insitu::passes
