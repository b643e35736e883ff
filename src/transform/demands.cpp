#include "transform/demands.h"

#include <map>

#include "transform/expressions.h"

namespace insitu {
namespace {

class DemandCutter {
 public:
  DemandCutter(Graph& graph, const MayCut& may_cut) : editor_(graph), may_cut_(may_cut) {}

  void run() {
    walk_back(editor_.graph().body);
    for_each_node(editor_.graph().body, [&](Node& node) {
      if (node.kernel() == nullptr) return;
      rewrite_bodies(*node.kernel(), [&](const Scalar& each) {
        if (!reads_operand(each) || !cut_.contains(value_read(each))) return each;
        Indices indices = each->indices;
        for (const size_t d : cut_.at(value_read(each))) indices[d] = 0;
        return editor_.at(value_read(each), indices);
      });
    });
    editor_.finish();
  }

 private:
  /// For each dimension, the one index at which all loads so far read it, if there is one.
  using Positions = std::vector<std::optional<Index>>;

  void walk_back(Block& block) {
    for (auto node = block.nodes.rbegin(); node != block.nodes.rend(); ++node) {
      for (Block* inner : node->blocks()) walk_back(*inner);
      if (node->kernel() == nullptr) continue;
      if (plain_piece(*node) != nullptr && !editor_.is_pinned(node->results[0])) cut(*node);
      note_reads(*node->kernel());
    }
  }

  void cut(Node& node) {
    const ValueId value = node.results[0];
    const auto demanded = demands_.find(value);
    if (demanded == demands_.end()) return;
    Piece& piece = node.kernel()->pieces[0];
    for (size_t d = 0; d < piece.axes.size(); ++d) {
      const std::optional<Index>& position = demanded->second[d];
      if (!position || !may_cut_(value, *position, piece.axes[d].extent())) continue;
      piece.body = substitute(piece.body, {piece.axes[d]}, {*position});
      piece.axes[d] = piece.write[d] = Index::axis(1);
      node.kernel()->result.shape[d] = editor_.graph().values[value].type.shape[d] = 1;
      cut_[value].push_back(d);
    }
  }

  void note_reads(const Kernel& reader) {
    for_each_body(reader, [&](const Scalar& body) {
      for (const Read& read : reads_in(body)) {
        const Indices& at = read.load->indices;
        Positions& positions =
            demands_.try_emplace(value_read(read.load), at.begin(), at.end()).first->second;
        for (size_t d = 0; d < positions.size(); ++d) {
          if (d >= at.size() || positions[d] != at[d]) positions[d].reset();
        }
      }
    });
  }

  Editor editor_;
  const MayCut& may_cut_;
  std::map<ValueId, Positions> demands_;
  std::map<ValueId, std::vector<size_t>> cut_;
};

}  // namespace

void keep_demanded(Graph& graph, const MayCut& may_cut) { DemandCutter(graph, may_cut).run(); }

}  // namespace insitu
