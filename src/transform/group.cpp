#include <algorithm>
#include <map>
#include <set>
#include <unordered_map>

#include "schedule/tiling.h"
#include "schedule/windows.h"
#include "transform/expressions.h"
#include "transform/passes.h"

namespace insitu::passes {
namespace {

constexpr size_t kMostStages = 12;
/// What one more launch costs, in cycles.
constexpr double kLaunchCycles = 1500;

/// `reader` with `producer` as its first stage.
Kernel with_stage(Kernel reader, ValueId value, const Piece& producer) {
  // Padding takes its only source in with it, which saves a pass over the tile.
  std::vector<size_t> readers;
  auto reads_value = [&](const Scalar& body) {
    std::vector<Read> reads = reads_in(body);
    return std::any_of(reads.begin(), reads.end(), [&](const Read& read) { return value_read(read.load) == value; });
  };
  for (size_t i = 0; i < reader.locals.size(); ++i) {
    if (reads_value(reader.locals[i].body)) readers.push_back(i);
  }
  if (readers.size() == 1 && !reads_value(reader.pieces[0].body) && producer.body->op != ScalarOp::Guard) {
    const Stage& stage = reader.locals[readers[0]];
    auto border = find_border(stage);
    bool shifts = border && border->inside->op == ScalarOp::Load && border->inside->indices.size() == stage.axes.size();
    for (size_t d = 0; shifts && d < stage.axes.size(); ++d) {
      shifts = stage.axes[d].extent() == 1 || !(border->inside->indices[d] - stage.axes[d]).uses_axes();
    }
    if (shifts) {
      inline_value(reader, value, producer);
      return reader;
    }
  }
  rewrite_bodies(reader, [&](const Scalar& each) {
    if (each->is_load() && each->source.kind == Source::Kind::Local) {
      return with_source(each, Source::local(each->source.number + 1));
    }
    return reads_operand(each) && value_read(each) == value ? with_source(each, Source::local(0)) : each;
  });
  reader.locals.insert(reader.locals.begin(), {producer.axes, producer.body});
  return reader;
}

class Grouper {
 public:
  Grouper(Graph& graph, const Target& target) : editor_(graph), target_(target) {}

  void run() {
    group_block(editor_.graph().body);
    editor_.finish();
  }

 private:
  void group_block(Block& block) {
    std::unordered_map<int32_t, Node*> producers;
    for (Node& node : block.nodes) {
      for (Block* inner : node.blocks()) group_block(*inner);
      if (plain_piece(node) != nullptr) producers[node.results[0].number] = &node;
    }
    for (auto node = block.nodes.rbegin(); node != block.nodes.rend(); ++node) {
      if (plain_piece(*node) != nullptr) grow(*node, producers);
    }
  }

  /// Takes in producers, the latest first. One that does not pay may yet pay together with the
  /// next few, so it goes on a little past a loss and keeps the best group that it saw.
  void grow(Node& root, const std::unordered_map<int32_t, Node*>& producers) {
    std::set<Node*> refused;
    for (bool grew = true; grew;) {
      grew = false;
      Node trial = root;
      std::vector<Node*> taken;
      std::map<ValueId, int> absorbed_users;
      double apart = 0;
      while (taken.size() < 3 && trial.kernel()->locals.size() < kMostStages && !grew) {
        Node* next = next_candidate(trial, producers, refused, absorbed_users);
        if (next == nullptr) break;
        if (taken.empty()) apart = cycles(root);
        apart += cycles(*next) + cost_of_keeping(*next);
        taken.push_back(next);
        absorb(trial, *next, absorbed_users);
        grew = cycles(trial) <= apart;
      }
      if (taken.empty()) return;
      if (!grew) {
        grew = refused.insert(taken.front()).second;
        continue;
      }
      root.op = trial.op;
      root.keep_copy = false;
      for (Node* producer : taken) {
        if (contains(plain_piece(*producer)->body, ScalarOp::Lookup)) std::tie(root.label, root.place) = std::tie(producer->label, producer->place);
        editor_.retire(*producer);
      }
      editor_.update_operands(root);
    }
  }

  Node* next_candidate(const Node& group, const std::unordered_map<int32_t, Node*>& producers,
                       const std::set<Node*>& refused, const std::map<ValueId, int>& absorbed_users) const {
    Node* latest = nullptr;
    for (ValueId operand : group.operands) {
      auto found = producers.find(operand.number);
      if (found == producers.end() || editor_.is_pinned(operand) || refused.contains(found->second)) continue;
      auto merged = absorbed_users.find(operand);
      if (editor_.users(operand) - (merged == absorbed_users.end() ? 0 : merged->second) != 1) continue;
      if (!is_bound_by_weights(*found->second)) latest = std::max(latest, found->second);
    }
    return latest;
  }

  /// Such a kernel is best cut by columns, so that each thread reads only its own weights. That
  /// holds all the more where a symbolic count of rows turns out small.
  bool is_bound_by_weights(const Node& node) const {
    if (!contains(plain_piece(node)->body, ScalarOp::Reduce)) return false;
    int64_t weights = 0;
    for (ValueId operand : node.operands) {
      if (editor_.is_constant(operand)) weights += editor_.typical(editor_.type(operand).byte_count());
    }
    return !node.kernel()->result.byte_count().is_constant() && weights > target_.l2_bytes / 2 &&
           weights > editor_.typical(node.kernel()->result.byte_count());
  }

  void absorb(Node& group, const Node& producer, std::map<ValueId, int>& absorbed_users) const {
    ValueId value = producer.results[0];
    group.op = with_stage(*group.kernel(), value, *plain_piece(producer));
    std::erase(group.operands, value);
    for (ValueId operand : producer.operands) {
      if (std::find(group.operands.begin(), group.operands.end(), operand) == group.operands.end()) {
        group.operands.push_back(operand);
      } else {
        ++absorbed_users[operand];
      }
    }
  }

  /// What it costs to hold a result whole: a launch, a trip to a shared cache and back, and, the
  /// larger it is, a price on the memory itself.
  double cost_of_keeping(const Node& node) const {
    auto bytes = static_cast<double>(editor_.typical(node.kernel()->result.byte_count()));
    double size = std::min(bytes / static_cast<double>(target_.l2_bytes), 8.0);
    return kLaunchCycles + bytes * (1 + size) / 32;
  }

  double cycles(const Node& node) {
    Kernel kernel = editor_.closed(node);
    auto [entry, fresh] = cycles_.try_emplace(to_string(kernel));
    if (fresh) {
      entry->second = choose_tiling(kernel, kernel.pieces[0], target_,
                                    [&](const Index& size) { return editor_.typical(size); }).cycles;
    }
    return entry->second;
  }

  Editor editor_;
  const Target& target_;
  std::unordered_map<std::string, double> cycles_;
};

}  // namespace

void group(Graph& graph, const OptimizeOptions& options) { Grouper(graph, options.target).run(); }

}  // namespace insitu::passes
