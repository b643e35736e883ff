#include <algorithm>
#include <set>
#include <unordered_map>
#include <utility>

#include "transform/expressions.h"
#include "transform/passes.h"

namespace insitu::passes {
namespace {

constexpr size_t kMostFusedNodes = 100;
constexpr int kMostFusedDivisions = 12;
/// Padding adds points that do not reach the load. It may double a small map.
constexpr double kGuardedSlack = 2.1;

/// Whether the read takes each element of the value once, and keeps its last dimension an axis.
bool is_rearrangement(const Read& read, const Piece& reader, const TensorType& type) {
  if (read.conditional || !read.reduced.empty() ||
      product(extents_of(reader.axes)) != type.element_count())
    return false;
  Indices axes;
  for (size_t d = 0; d < type.rank(); ++d) {
    const Index& index = read.load->indices[d];
    if (count_divisions(index) > 0) return false;
    collect_axes(index, axes);
  }
  if (product(extents_of(axes)) != type.element_count()) return false;
  for (size_t d = type.rank(); d-- > 0;) {
    if (type.shape[d] != 1) return read.load->indices[d].is_axis();
  }
  return true;
}

/// Whether the kernel lays a few pieces side by side along its last dimension.
bool is_short_join(const Kernel& kernel) {
  if (kernel.pieces.size() < 2 || kernel.pieces.size() > 3 || kernel.result.rank() == 0)
    return false;
  Index end = 0;
  for (const Piece& piece : kernel.pieces) {
    if (piece.axes.size() != piece.write.size() || !piece.lookups.empty() ||
        !piece.sequential.empty())
      return false;
    Indices shifted = piece.axes;
    shifted.back() = shifted.back() + end;
    Indices extents = extents_of(piece.axes);
    end = end + std::exchange(extents.back(), kernel.result.shape.back());
    bool is_heavy = false;
    visit(piece.body, [&](const Scalar& node) {
      is_heavy =
          is_heavy || (node->is_load() && !reads_operand(node)) || node->op == ScalarOp::Reduce;
    });
    if (piece.write != shifted || extents != kernel.result.shape || is_heavy) return false;
  }
  return end == kernel.result.shape.back();
}

/// A plain kernel's piece, or a short join as one that chooses among its parts.
Piece as_one_piece(const Kernel& kernel) {
  if (kernel.pieces.size() == 1) return kernel.pieces[0];
  Indices axes = make_axes(kernel.result.shape);
  Scalar body;
  for (const Piece& piece : kernel.pieces) {
    Index start = piece.write.back() - piece.axes.back();
    Indices inner = axes;
    inner.back() = inner.back() - start;
    Scalar part = substitute(piece.body, piece.axes, inner);
    body = body ? guard(less(index_value(axes.back()), index_value(start)), body, part) : part;
  }
  return {axes, axes, body};
}

class Fuser {
 public:
  explicit Fuser(Graph& graph) : editor_(graph) {}

  void run() {
    fuse_block(editor_.graph().body);
    editor_.finish();
  }

 private:
  /// Producers stay in their own block, so nothing moves into a loop.
  void fuse_block(Block& block) {
    std::unordered_map<int32_t, Node*> producers;
    for (Node& node : block.nodes) {
      for (Block* inner : node.blocks()) fuse_block(*inner);
      if (node.kernel() == nullptr || !node.kernel()->locals.empty()) continue;
      while (Node* producer = choose_producer(node, producers)) absorb(node, *producer);
      if (!node.is_kept() && (plain_piece(node) != nullptr || is_short_join(*node.kernel())))
        producers[node.results[0].number] = &node;
    }
  }

  /// The latest that qualifies: of two reductions, the earlier one's result is the one to keep.
  Node* choose_producer(const Node& reader,
                        const std::unordered_map<int32_t, Node*>& producers) const {
    std::set<Node*, std::greater<>> candidates;
    for (ValueId operand : reader.operands) {
      auto found = producers.find(operand.number);
      if (found != producers.end() && editor_.users(operand) == 1 && !editor_.is_pinned(operand)) {
        candidates.insert(found->second);
      }
    }
    auto chosen = std::find_if(candidates.begin(), candidates.end(),
                               [&](Node* each) { return qualifies(*each, reader); });
    return chosen == candidates.end() ? nullptr : *chosen;
  }

  bool qualifies(const Node& producer, const Node& reader) const {
    ValueId value = producer.results[0];
    // Reading the parts of a join in an elementwise kernel spares holding them all side by side.
    if (plain_piece(producer) == nullptr &&
        (plain_piece(reader) == nullptr || contains(plain_piece(reader)->body, ScalarOp::Reduce))) {
      return false;
    }
    Scalar body = as_one_piece(*producer.kernel()).body;
    bool reduces = contains(body, ScalarOp::Reduce);
    if (reduces && (plain_piece(reader) == nullptr || reader.is_kept())) return false;
    int divisions = 0;
    for (const Read& read : reads_in(body))
      divisions = std::max(divisions, count_divisions(read.load->indices));
    double evaluations = 0;
    size_t nodes = 0;
    for (const Piece& piece : reader.kernel()->pieces) {
      std::set<Indices> places;
      std::vector<Read> reads = reads_in(piece.body);
      for (const LookupAxis& found : piece.lookups) {
        for (const Read& read : reads_in(found.position)) reads.push_back(read);
      }
      for (const Read& read : reads) {
        if (value_read(read.load) != value) continue;
        if (reduces && !is_rearrangement(read, piece, editor_.type(value))) return false;
        // Each division would be copied into each place where the producer divides an index.
        if (divisions > kMostFusedDivisions && count_divisions(read.load->indices) > 0)
          return false;
        // Padding stays apart from a reduction, whose inner loop would have to test for it.
        if (!read.reduced.empty() && body->op == ScalarOp::Guard) return false;
        // A dot product takes its fields as they are stored.
        if (!read.reduced.empty() &&
            std::ranges::any_of(contractions_in(piece.body),
                                [](const Scalar& sum) { return dot_of(sum).depth > 1; }))
          return false;
        if (!places.insert(read.load->indices).second) continue;
        auto points = static_cast<double>(editor_.typical(product(extents_of(piece.axes)))) *
                      static_cast<double>(editor_.typical(product(extents_of(read.reduced))));
        evaluations += points / (read.conditional ? kGuardedSlack : 1);
      }
      if (places.empty()) continue;
      if (reduces && contains(piece.body, ScalarOp::Reduce)) return false;
      nodes = std::max(nodes, count_nodes(piece.body) + places.size() * count_nodes(body));
    }
    return nodes <= kMostFusedNodes &&
           evaluations <= static_cast<double>(editor_.typical(editor_.type(value).element_count()));
  }

  void absorb(Node& reader, Node& producer) {
    Piece piece = as_one_piece(*producer.kernel());
    // Messages and profiles name the operator that can fail, or that does the work.
    if (contains(piece.body, ScalarOp::Lookup) || contains(piece.body, ScalarOp::Reduce)) {
      reader.label = producer.label;
      reader.place = producer.place;
    }
    reader.add_sources_of(producer);
    inline_value(*reader.kernel(), producer.results[0], piece);
    rewrite_bodies(*reader.kernel(), simplify_node);
    editor_.update_operands(reader);
    editor_.retire(producer);
  }

  Editor editor_;
};

}  // namespace

void fuse(Graph& graph, const OptimizeOptions& /*options*/) { Fuser(graph).run(); }

}  // namespace insitu::passes
