#include <cstring>
#include <string_view>
#include <unordered_map>

#include "transform/editor.h"
#include "transform/passes.h"

namespace insitu::passes {
namespace {

/// How much of each end of a constant is hashed. Those that agree there are compared whole.
constexpr size_t kHashedBytes = 2048;

std::string_view bytes_of(const Tensor& tensor) {
  return {reinterpret_cast<const char*>(tensor.data), static_cast<size_t>(tensor.byte_count())};
}

class Merger {
 public:
  explicit Merger(Graph& graph) : editor_(graph), replacements_(graph.values.size()) {}

  void run() {
    merge_constants();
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

  void merge_block(Block& block) {
    std::vector<std::string> added;
    for (Node& node : block.nodes) {
      for (Block* inner : node.blocks()) merge_block(*inner);
      if (node.kernel() == nullptr) continue;
      rewrite_bodies(*node.kernel(), [&](const Scalar& each) {
        if (!reads_operand(each) || !replacements_[value_read(each)].valid()) return each;
        return with_source(each, Source::operand(replacements_[value_read(each)].number));
      });
      editor_.update_operands(node);
      node.kernel()->operands.clear();
      auto [entry, fresh] = computed_.try_emplace(to_string(*node.kernel()), node.results[0]);
      if (fresh) {
        added.push_back(entry->first);
      } else {
        replacements_[node.results[0]] = entry->second;
      }
    }
    for (const std::string& key : added) computed_.erase(key);
  }

  Editor editor_;
  IdVector<ValueId, ValueId> replacements_;
  std::unordered_map<std::string, ValueId> computed_;
};

}  // namespace

void merge(Graph& graph, const OptimizeOptions& /*options*/) { Merger(graph).run(); }

}  // namespace insitu::passes
