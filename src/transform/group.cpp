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

constexpr size_t kMostStages = 14;
/// What one more launch costs, in cycles.
constexpr double kLaunchCycles = 2000;

bool reads_value(const Scalar& body, ValueId value) {
  std::vector<Read> reads = reads_in(body);
  return std::any_of(reads.begin(), reads.end(),
                     [&](const Read& read) { return value_read(read.load) == value; });
}

/// Whether the value is read only by one stage, which pads it.
bool is_only_padded(const Kernel& reader, ValueId value) {
  auto reads = [&](const Stage& stage) { return reads_value(stage.body, value); };
  if (std::count_if(reader.locals.begin(), reader.locals.end(), reads) != 1 ||
      reads_value(reader.pieces[0].body, value)) {
    return false;
  }
  const Stage& stage = *std::find_if(reader.locals.begin(), reader.locals.end(), reads);
  auto border = find_border(stage);
  if (!border || border->inside->op != ScalarOp::Load ||
      border->inside->indices.size() != stage.axes.size())
    return false;
  for (size_t d = 0; d < stage.axes.size(); ++d) {
    if (stage.axes[d].extent() != 1 && (border->inside->indices[d] - stage.axes[d]).uses_axes())
      return false;
  }
  return true;
}

/// `reader`, with the stages of `producer` and then its result before its own stages.
Kernel with_stages(Kernel reader, ValueId value, const Kernel& producer) {
  const Piece& last = producer.pieces[0];
  // Padding computes its inside directly, which saves a pass over the tile.
  bool inlined = last.body->op != ScalarOp::Guard && !contains(last.body, ScalarOp::Equal) &&
                 is_only_padded(reader, value);
  std::vector<Stage> stages = producer.locals;
  if (!inlined) stages.push_back({last.axes, last.body});
  rewrite_bodies(reader, [&](const Scalar& each) {
    if (each->is_load() && each->source.kind == Source::Kind::Local) {
      return with_source(each, Source::local(each->source.number + stages.size()));
    }
    bool staged = !inlined && reads_operand(each) && value_read(each) == value;
    return staged ? with_source(each, Source::local(stages.size() - 1)) : each;
  });
  if (inlined) inline_value(reader, value, last);
  reader.locals.insert(reader.locals.begin(), stages.begin(), stages.end());
  return reader;
}

/// Joins the nodes of one block in pairs, the largest intermediate first, so that the cuts that
/// remain fall where tensors are small.
class Grouper {
 public:
  using CycleCache = std::unordered_map<std::string, double>;

  Grouper(Editor& editor, const Target& target, CycleCache& cycles)
      : editor_(editor), target_(target), cycles_(cycles) {}

  void run(Block& block) {
    for (Node& node : block.nodes) {
      for (Block* inner : node.blocks()) Grouper(editor_, target_, cycles_).run(*inner);
      if (node.kernel() == nullptr || !node.kernel()->is_plain()) continue;
      for (ValueId operand : node.operands) readers_[operand].insert(&node);
      if (editor_.is_pinned(node.results[0])) continue;
      producers_[node.results[0]] = &node;
      if (!node.keep_copy) largest_ = std::max(largest_, bytes_of(node.results[0]));
    }
    for (const auto& [value, node] : producers_) enqueue(value);
    while (!pending_.empty()) {
      ValueId value = std::get<ValueId>(pending_.extract(pending_.begin()).value());
      if (producers_.contains(value) && editor_.users(value) == 1 && readers_[value].size() == 1) {
        consider(*producers_[value], **readers_[value].begin());
      }
    }
  }

 private:
  int64_t bytes_of(ValueId value) const {
    return editor_.typical(editor_.type(value).byte_count());
  }

  /// Padding, packed operands and statistics go first: they belong with their reader, and the
  /// last stand between a large tensor and its being read by one node only.
  void enqueue(ValueId value) {
    auto found = producers_.find(value);
    if (found == producers_.end()) return;
    const Node& node = *found->second;
    const Piece& piece = node.kernel()->pieces[0];
    bool is_statistic = contains(piece.body, ScalarOp::Reduce) && !node.operands.empty() &&
                        piece.body->op != ScalarOp::Guard && !sums_products(piece.body) &&
                        8 * bytes_of(value) <= bytes_of(node.operands[0]);
    bool first = is_statistic || node.keep_copy || piece.body->op == ScalarOp::Guard;
    pending_.emplace(!first, -bytes_of(value), value);
  }

  static bool sums_products(const Scalar& body) {
    bool found = false;
    visit(body, [&](const Scalar& node) {
      const ScalarNode* term = node->op == ScalarOp::Reduce ? node->args[0].get() : nullptr;
      found = found || (term != nullptr && term->op == ScalarOp::Mul &&
                        term->args[0].get() != term->args[1].get());
    });
    return found;
  }

  void consider(Node& producer, Node& reader) {
    ValueId value = producer.results[0];
    if (producer.kernel()->locals.size() + reader.kernel()->locals.size() >= kMostStages ||
        is_bound_by_weights(producer) ||
        (is_bound_by_weights(reader) && !producer.keep_copy &&
         producer.kernel()->pieces[0].body->op != ScalarOp::Guard)) {
      return;
    }
    Node joined = reader;
    joined.op = with_stages(*reader.kernel(), value, *producer.kernel());
    std::erase(joined.operands, value);
    for (ValueId operand : producer.operands) {
      if (!readers_[operand].contains(&reader)) joined.operands.push_back(operand);
    }
    double apart = cycles(producer) + cycles(reader) + cost_of_keeping(value);
// Such a value was made to be a stage, and a first join often pays only with the next.
if (producer.keep_copy && bytes_of(value) > 2 * target_.l2_bytes) apart *= 1.15;
if (cycles(joined) > apart) return;

    for_each_body(*producer.kernel(), [&](const Scalar& body) {
      if (contains(body, ScalarOp::Lookup))
        std::tie(reader.label, reader.place) = std::tie(producer.label, producer.place);
    });
    for (ValueId operand : producer.operands) {
      readers_[operand].erase(&producer);
      readers_[operand].insert(&reader);
    }
    reader.op = std::move(joined.op);
    editor_.update_operands(reader);
    editor_.retire(producer);
    producers_.erase(value);
    for (ValueId operand : reader.operands) enqueue(operand);
    enqueue(reader.results[0]);
  }

  /// Such a kernel must stay free to be cut by columns, each thread reading only its own weights,
  /// since its symbolic count of rows may turn out small.
  bool is_bound_by_weights(const Node& node) const {
    ValueId value = node.results[0];
    if (editor_.type(value).byte_count().is_constant() ||
        !sums_products(node.kernel()->pieces[0].body))
      return false;
    return std::any_of(node.operands.begin(), node.operands.end(), [&](ValueId operand) {
      return editor_.is_constant(operand) &&
             bytes_of(operand) > std::max(bytes_of(value), target_.l2_bytes / 2);
    });
  }

  /// What it costs to hold a value whole, beyond the traffic that the tilings count: a launch,
  /// and a price on the memory of those that are large enough to set the size of the arena.
  double cost_of_keeping(ValueId value) const {
    int64_t bytes = bytes_of(value);
    bool sets_arena = bytes > target_.l2_bytes && 4 * bytes > largest_;
    return kLaunchCycles + (sets_arena ? static_cast<double>(bytes) / 10 : 0);
  }

  double cycles(const Node& node) {
    Kernel kernel = editor_.closed(node);
    auto [entry, fresh] = cycles_.try_emplace(to_string(kernel));
    if (fresh) {
      entry->second = choose_tiling(kernel, kernel.pieces[0], target_, [&](const Index& size) {
                        return editor_.typical(size);
                      }).cycles;
    }
    return entry->second;
  }

  Editor& editor_;
  const Target& target_;
  CycleCache& cycles_;
  std::map<ValueId, Node*> producers_;
  std::map<ValueId, std::set<Node*>> readers_;
  std::set<std::tuple<bool, int64_t, ValueId>> pending_;
  int64_t largest_ = 0;
};

}  // namespace

void group(Graph& graph, const OptimizeOptions& options) {
  Editor editor(graph);
  Grouper::CycleCache cycles;
  Grouper(editor, options.target, cycles).run(graph.body);
  editor.finish();
}

}  // namespace insitu::passes
