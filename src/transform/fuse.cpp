#include <algorithm>
#include <set>
#include <unordered_map>

#include "transform/expressions.h"
#include "transform/passes.h"

namespace insitu::passes {
namespace {

constexpr size_t kMostFusedNodes = 160;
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
      if (plain_piece(node) != nullptr && !node.keep_copy)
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
    const Scalar& body = plain_piece(producer)->body;
    bool reduces = contains(body, ScalarOp::Reduce);
    if (reduces && (plain_piece(reader) == nullptr || reader.keep_copy)) return false;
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
        // Padding stays apart from a reduction, whose inner loop would have to test for it.
        if (!read.reduced.empty() && body->op == ScalarOp::Guard) return false;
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
    const Piece& piece = *plain_piece(producer);
    // Messages and profiles name the operator that can fail, or that does the work.
    if (contains(piece.body, ScalarOp::Lookup) || contains(piece.body, ScalarOp::Reduce)) {
      reader.label = producer.label;
      reader.place = producer.place;
    }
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
