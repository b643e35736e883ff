#include <cstring>
#include <map>
#include <set>
#include <string_view>
#include <unordered_map>

#include "transform/expressions.h"
#include "transform/passes.h"

namespace insitu::passes {
namespace {

/// How much of each end of a constant is hashed. Those that agree there are compared whole.
constexpr size_t kHashedBytes = 2048;
constexpr int64_t kLargeBytes = 1 << 16;

std::string_view bytes_of(const Tensor& tensor) {
  return {reinterpret_cast<const char*>(tensor.data), static_cast<size_t>(tensor.byte_count())};
}

bool is_transpose(const Tensor& a, const Tensor& b) {
  if (a.dtype != b.dtype || a.shape[0] != b.shape[1] || a.shape[1] != b.shape[0]) return false;
  // A band at a time, so that most pairs are told apart at once and no whole copy is made.
  for (int64_t row = 0, rows = 1; row < a.shape[0];
       row += rows, rows = std::min<int64_t>(2 * rows, 64)) {
    rows = std::min(rows, a.shape[0] - row);
    Tensor band{
        b.dtype, {rows, b.shape[0]}, {b.strides[1], b.strides[0]}, b.data + row * b.strides[1]};
    Tensor dense = band.clone();
    if (std::memcmp(dense.data, a.data + row * a.strides[0], dense.byte_count()) != 0) return false;
  }
  return true;
}

class Merger {
 public:
  explicit Merger(Graph& graph) : editor_(graph), replacements_(graph.values.size()) {}

  void run() {
    merge_constants();
    merge_transposed_tables();
    merge_block(editor_.graph().body);
    editor_.finish();
  }

 private:
  void merge_constants() {
    const auto& values = editor_.graph().values;
    std::unordered_map<size_t, ValueIds> alike;
    for (ValueId id : values.ids()) {
      if (!values[id].constant) continue;
      std::string_view bytes = bytes_of(*values[id].constant);
      size_t end = std::min(bytes.size(), kHashedBytes);
      std::hash<std::string_view> hash;
      ValueIds& candidates =
          alike[hash(bytes.substr(0, end)) + 3 * hash(bytes.substr(bytes.size() - end))];
      for (ValueId other : candidates) {
        if (values[other].type == values[id].type && bytes_of(*values[other].constant) == bytes)
          replacements_[id] = other;
      }
      if (!replacements_[id].valid()) candidates.push_back(id);
    }
  }

  /// Exporters store a tied embedding table a second time, transposed, for the output layer.
  void merge_transposed_tables() {
    const auto& values = editor_.graph().values;
    std::set<ValueId> tables;
    for_each_node(editor_.graph().body, [&](const Node& node) {
      const Piece* piece = plain_piece(node);
      for (const Read& read : piece != nullptr ? reads_in(piece->body) : std::vector<Read>()) {
        if (read.conditional && is_large_matrix(value_read(read.load)))
          tables.insert(value_read(read.load));
      }
    });
    for (ValueId table : tables) {
      for (ValueId other : values.ids()) {
        if (is_large_matrix(other) && !tables.contains(other) &&
            is_transpose(*values[other].constant, *values[table].constant)) {
          transposes_[other] = table;
        }
      }
    }
  }

  bool is_large_matrix(ValueId value) const {
    return editor_.is_constant(value) && !editor_.is_pinned(value) &&
           !replacements_[value].valid() && editor_.type(value).rank() == 2 &&
           editor_.typical(editor_.type(value).byte_count()) >= kLargeBytes;
  }

  Scalar redirect(Scalar load) const {
    if (ValueId same = replacements_[value_read(load)]; same.valid())
      load = with_source(load, Source::operand(same.number));
    auto table = transposes_.find(value_read(load));
    if (table == transposes_.end() || load->op != ScalarOp::Load) return load;
    return editor_.at(table->second, {load->indices[1], load->indices[0]});
  }

  void merge_block(Block& block) {
    std::vector<Identity> added;
    for (Node& node : block.nodes) {
      for (Block* inner : node.blocks()) merge_block(*inner);
      if (node.kernel() == nullptr) continue;
      rewrite_bodies(*node.kernel(), [&](const Scalar& each) {
        return reads_operand(each) ? redirect(each) : each;
      });
      editor_.update_operands(node);
      node.kernel()->operands.clear();
      auto [entry, fresh] = computed_.try_emplace(identity_of(*node.kernel()), node.results[0]);
      if (fresh) {
        added.push_back(entry->first);
      } else {
        replacements_[node.results[0]] = entry->second;
      }
    }
    for (const Identity& key : added) computed_.erase(key);
  }

  Editor editor_;
  IdVector<ValueId, ValueId> replacements_;
  std::map<ValueId, ValueId> transposes_;
  std::unordered_map<Identity, ValueId> computed_;
};

}  // namespace

void merge(Graph& graph, const OptimizeOptions& /*options*/) { Merger(graph).run(); }

}  // namespace insitu::passes
