#include "memory/order.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <set>
#include <unordered_map>

#include "memory/arrangement.h"

namespace insitu::memory {
namespace {

template <typename BlockType>
void list_blocks(BlockType& block, std::vector<BlockType*>& blocks) {
  blocks.push_back(&block);
  for (auto& node : block.nodes) {
    for (BlockType* inner : node.blocks()) list_blocks(*inner, blocks);
  }
}

/// Which nodes of one block need which.
struct Dependences {
  struct Task {
    std::vector<size_t> inputs;
    std::vector<size_t> users;
    int64_t bytes = 0;
    bool escapes = false;  ///< The block gives its result.
    bool is_barrier = false;
    bool is_view = false;  ///< Likely to cost nothing.
  };
  std::vector<Task> tasks;

  Dependences(const Graph& graph, const Block& block, const SizeFacts& facts) {
    std::unordered_map<int32_t, size_t> producers;
    for (const Node& node : block.nodes) {
      size_t position = tasks.size();
      Task task;
      auto use = [&](const ValueIds& values) {
        for (ValueId value : values) {
          auto found = producers.find(value.number);
          if (found != producers.end()) task.inputs.push_back(found->second);
        }
      };
      use(node.operands);
      for (const Block* inner : node.blocks()) {
        use(inner->results);
        for_each_node(*inner, [&](const Node& nested) {
          use(nested.operands);
          for (const Block* deeper : nested.blocks()) use(deeper->results);
        });
      }
      std::sort(task.inputs.begin(), task.inputs.end());
      task.inputs.erase(std::unique(task.inputs.begin(), task.inputs.end()), task.inputs.end());
      for (size_t input : task.inputs) tasks[input].users.push_back(position);
      for (ValueId result : node.results) {
        producers[result.number] = position;
        task.bytes += typical_bytes(graph, graph.type(result).byte_count());
      }
      const Kernel* kernel = node.kernel();
      task.is_view = kernel != nullptr && kernel->is_plain() && kernel->pieces[0].body->is_load();
      bool is_tested_early = &block == &graph.body && std::holds_alternative<Require>(node.op) &&
                             !can_fail(graph, node, facts);
      task.is_barrier =
          kernel == nullptr && !std::holds_alternative<BuiltinCall>(node.op) && !is_tested_early;
      tasks.push_back(std::move(task));
    }
    for (ValueId result : block.results) {
      auto found = producers.find(result.number);
      if (found != producers.end()) tasks[found->second].escapes = true;
    }
  }
};

/// Orders the tasks [first, end), which hold no barrier, after all earlier ones.
using Strategy = void (*)(const Dependences&, size_t first, size_t end, std::vector<size_t>& order);

void keep_written(const Dependences& /*unused*/, size_t first, size_t end,
                  std::vector<size_t>& order) {
  for (size_t task = first; task < end; ++task) order.push_back(task);
}

/// Computes each value just before its first user, and of two operands the hungrier first.
void go_depth_first(const Dependences& all, size_t first, size_t end, std::vector<size_t>& order) {
  std::vector<std::vector<size_t>> inputs(end - first);
  std::vector<int64_t> need(end - first);
  for (size_t task = first; task < end; ++task) {
    auto& own = inputs[task - first];
    for (size_t input : all.tasks[task].inputs) {
      if (input >= first) own.push_back(input);
    }
    auto surplus = [&](size_t input) { return need[input - first] - all.tasks[input].bytes; };
    std::stable_sort(own.begin(), own.end(),
                     [&](size_t a, size_t b) { return surplus(a) > surplus(b); });
    int64_t held = 0;
    for (size_t input : own) {
      need[task - first] = std::max(need[task - first], held + need[input - first]);
      held += all.tasks[input].bytes;
    }
    need[task - first] = std::max(need[task - first], held + all.tasks[task].bytes);
    std::reverse(own.begin(), own.end());
  }
  std::vector<bool> done(end - first);
  for (size_t root = first; root < end; ++root) {
    const auto& users = all.tasks[root].users;
    if (!users.empty() && users.front() < end) continue;
    for (std::vector<size_t> stack{root}; !stack.empty();) {
      auto& waiting = inputs[stack.back() - first];
      if (waiting.empty()) {
        if (!done[stack.back() - first]) order.push_back(stack.back());
        done[stack.back() - first] = true;
        stack.pop_back();
      } else {
        stack.push_back(waiting.back());
        waiting.pop_back();
      }
    }
  }
}

/// Follows `base`, but runs a task as soon as it can if that frees as many bytes as it takes.
template <Strategy base>
void free_early(const Dependences& all, size_t first, size_t end, std::vector<size_t>& order) {
  std::vector<size_t> plan;
  base(all, first, end, plan);
  std::vector<size_t> missing(end - first);
  std::unordered_map<size_t, size_t> users_left;
  for (size_t task = first; task < end; ++task) {
    for (size_t input : all.tasks[task].inputs) {
      missing[task - first] += static_cast<size_t>(input >= first);
      const auto& users = all.tasks[input].users;
      users_left[input] = users.end() - std::lower_bound(users.begin(), users.end(), first);
    }
  }
  std::vector<bool> done(end - first);
  auto pays = [&](size_t task) {
    if (task < first || task >= end || done[task - first] || missing[task - first] > 0)
      return false;
    int64_t freed = 0;
    for (size_t input : all.tasks[task].inputs) {
      if (users_left[input] == 1 && !all.tasks[input].escapes) freed += all.tasks[input].bytes;
    }
    return all.tasks[task].is_view || freed >= all.tasks[task].bytes;
  };
  for (size_t next : plan) {
    for (std::vector<size_t> stack{next}; !stack.empty();) {
      size_t task = stack.back();
      stack.pop_back();
      if (done[task - first]) continue;
      done[task - first] = true;
      order.push_back(task);
      for (size_t input : all.tasks[task].inputs) {
        if (--users_left[input] != 1) continue;
        const auto& users = all.tasks[input].users;
        std::copy_if(users.begin(), users.end(), std::back_inserter(stack), pays);
      }
      for (size_t user : all.tasks[task].users) {
        if (user < end && --missing[user - first] == 0 && pays(user)) stack.push_back(user);
      }
    }
  }
}

std::vector<size_t> order_block(const Dependences& all, Strategy strategy) {
  std::vector<size_t> order;
  size_t first = 0;
  for (size_t task = 0; task <= all.tasks.size(); ++task) {
    if (task < all.tasks.size() && !all.tasks[task].is_barrier) continue;
    strategy(all, first, task, order);
    if (task < all.tasks.size()) order.push_back(task);
    first = task + 1;
  }
  return order;
}

std::vector<Dependences> dependences_of(const Graph& graph) {
  std::vector<const Block*> blocks;
  list_blocks(graph.body, blocks);
  SizeFacts facts(graph);
  std::vector<Dependences> dependences;
  dependences.reserve(blocks.size());
  for (const Block* block : blocks) dependences.emplace_back(graph, *block, facts);
  return dependences;
}

}  // namespace

std::vector<Order> propose_orders(const Graph& graph) {
  std::vector<Dependences> blocks = dependences_of(graph);
  std::vector<Order> orders;
  for (Strategy strategy : std::initializer_list<Strategy>{keep_written, free_early<keep_written>,
                                                           free_early<go_depth_first>}) {
    Order order;
    for (const Dependences& block : blocks) order.push_back(order_block(block, strategy));
    if (std::find(orders.begin(), orders.end(), order) == orders.end()) {
      orders.push_back(std::move(order));
    }
  }
  return orders;
}

int64_t estimate_peak(const Graph& graph, const Order& order) {
  std::vector<Dependences> blocks = dependences_of(graph);
  int64_t total = 0;
  for (size_t b = 0; b < blocks.size(); ++b) {
    const auto& tasks = blocks[b].tasks;
    std::vector<size_t> uses(tasks.size());
    int64_t live = 0;
    int64_t peak = 0;
    for (size_t task : order[b]) {
      live += tasks[task].bytes;
      peak = std::max(peak, live);
      for (size_t input : tasks[task].inputs) {
        bool dies = ++uses[input] == tasks[input].users.size() && !tasks[input].escapes;
        if (dies) live -= tasks[input].bytes;
      }
    }
    total += peak;
  }
  return total;
}

void apply_order(Graph& graph, const Order& order) {
  std::vector<Block*> blocks;
  list_blocks(graph.body, blocks);
  // Inner blocks first, since moving a node moves its blocks.
  for (size_t b = blocks.size(); b-- > 0;) {
    std::vector<Node> nodes;
    nodes.reserve(order[b].size());
    for (size_t position : order[b]) nodes.push_back(std::move(blocks[b]->nodes[position]));
    blocks[b]->nodes = std::move(nodes);
  }
}

}  // namespace insitu::memory
