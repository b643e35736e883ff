#include "memory/boundary_copies.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "plan/facts.h"

namespace insitu::memory {
namespace {

class CopyAdder {
 public:
  explicit CopyAdder(Graph& graph) : graph_(graph) {
    for (const Value& value : graph.values) {
      if (value.name.find('\'') != std::string::npos) taken_.insert(value.name);
    }
  }

  void add_to_body(const std::vector<bool>& early) {
    Block& body = graph_.body;
    add_within(body);
    std::vector<bool> is_carried(body.results.size());
    for (const Carry& carry : graph_.carried) is_carried[carry.output] = true;
    copy_early_outputs(early);
    for (size_t i = 0; i < body.results.size(); ++i) {
      if (early[i]) continue;
      copy(body.results[i], is_carried[i] ? "carry" : "return", {}, body.nodes);
    }
    for (const Carry& carry : graph_.carried) {
      copy(body.results[carry.output], "carry", {}, body.nodes);
    }
  }

 private:
  /// Appends a copy of `value` to `nodes`, and points `value` at it.
  void copy(ValueId& value, const std::string& label, const Place& place,
            std::vector<Node>& nodes) {
    TensorType type = graph_.type(value);
    std::string name = graph_.values[value].name + "'";
    while (!taken_.insert(name).second) name += std::to_string(taken_.size());
    ValueId result = graph_.values.add({std::move(name), type});
    nodes.push_back({copy_kernel(type), {value}, {result}, label, place});
    value = result;
  }

  void copy_early_outputs(const std::vector<bool>& early) {
    Block& body = graph_.body;
    std::multimap<ValueId, size_t> outputs;
    for (size_t i = 0; i < early.size(); ++i) {
      if (early[i]) outputs.emplace(body.results[i], i);
    }
    if (outputs.empty()) return;
    for (Node& node : std::exchange(body.nodes, {})) {
      ValueIds results = node.results;
      body.nodes.push_back(std::move(node));
      for (ValueId result : results) {
        for (auto [it, end] = outputs.equal_range(result); it != end; ++it) {
          copy(body.results[it->second], "return", {}, body.nodes);
        }
      }
    }
  }

  void add_within(Block& block) {
    std::vector<Node> nodes;
    nodes.reserve(block.nodes.size());
    for (Node& node : block.nodes) {
      bool is_loop = std::holds_alternative<Loop>(node.op);
      if (is_loop || std::holds_alternative<BuiltinCall>(node.op)) {
        for (size_t i = is_loop ? 1 : 0; i < node.operands.size(); ++i) {
          copy(node.operands[i], node.label, node.place, nodes);
        }
      }
      for (Block* inner : node.blocks()) {
        add_within(*inner);
        for (int round = is_loop ? 2 : 1; round > 0; --round) {
          for (ValueId& result : inner->results) copy(result, node.label, node.place, inner->nodes);
        }
      }
      nodes.push_back(std::move(node));
    }
    block.nodes = std::move(nodes);
  }

  Graph& graph_;
  std::set<std::string> taken_;
};

/// What must hold for the next value of a carried pair to fit its state.
void require_room(const Graph& graph, const Carry& carry, const SizeFacts& facts,
                  std::vector<Node>& requirements) {
  const Value& input = graph.values[graph.body.parameters[carry.input]];
  const TensorType& next = graph.type(graph.body.results[carry.output]);
  auto refuse = [&](const std::string& reason) {
    fail("'{}' cannot be carried in place as '{}': {}", graph.output_names[carry.output],
         input.name, reason);
  };
  std::string mismatch = fmt::format("{} does not fit {}", to_string(next), to_string(input.type));
  if (next.dtype != input.type.dtype || next.rank() != input.type.rank()) refuse(mismatch);
  Indices capacity = capacity_of(input.type);
  for (size_t d = 0; d < next.rank(); ++d) {
    const Index& extent = input.type.shape[d];
    if (next.shape[d] == extent) continue;
    if (extent.is_constant()) refuse(mismatch);
    if (facts.depends_on_data(next.shape[d])) refuse("its size depends on data");
    if (!capacity[d].is_constant()) {
      refuse(fmt::format("dimension {} goes from {} to {}, so {} needs a bound (max_dims)", d,
                         extent.name(), to_string(next.shape[d]), extent.name()));
    }
    bool is_known = std::any_of(requirements.begin(), requirements.end(), [&](const Node& node) {
      const auto& known = std::get<Require>(node.op);
      return known.left == next.shape[d] && known.right == capacity[d];
    });
    if (is_known) continue;
    std::string message =
        fmt::format("the state '{}' would grow past the bound on {}", input.name, extent.name());
    requirements.push_back(
        {.op = Require{Require::Relation::AtMost, next.shape[d], capacity[d], message},
         .label = "carry"});
  }
}

void drop_within(Block& block, Plan& plan, IdVector<ValueId, ValueId>& replacements) {
  auto replace = [&](ValueIds& values) {
    for (ValueId& value : values) value = replacements[value].valid() ? replacements[value] : value;
  };
  std::vector<Node> kept;
  kept.reserve(block.nodes.size());
  for (Node& node : block.nodes) {
    replace(node.operands);
    for (Block* inner : node.blocks()) drop_within(*inner, plan, replacements);
    if (node.kernel() != nullptr && plan.decisions[node.results[0]].added) {
      Region& copy = plan.regions[node.results[0]];
      const Region& source = plan.regions[node.operands[0]];
      if (copy.storage == source.storage && copy.offset == source.offset &&
          copy.strides == source.strides) {
        replacements[node.results[0]] = node.operands[0];
        copy = {};
        continue;
      }
    }
    kept.push_back(std::move(node));
  }
  block.nodes = std::move(kept);
  replace(block.results);
}

}  // namespace

void add_boundary_copies(Graph& graph, const std::vector<bool>& early) {
  std::vector<Node> requirements;
  SizeFacts facts(graph);
  for (const Carry& carry : graph.carried) require_room(graph, carry, facts, requirements);
  graph.body.nodes.insert(graph.body.nodes.begin(), requirements.begin(), requirements.end());
  CopyAdder(graph).add_to_body(early);
}

void drop_idle_boundary_copies(Plan& plan) {
  IdVector<ValueId, ValueId> replacements(plan.graph.values.size());
  drop_within(plan.graph.body, plan, replacements);
  for (Decision& decision : plan.decisions) {
    for (Refusal& refusal : decision.refusals) {
      for (ValueId* value : {&refusal.witness, &refusal.other}) {
        if (value->valid() && replacements[*value].valid()) *value = replacements[*value];
      }
    }
  }
}

}  // namespace insitu::memory
