#include "driver/tiles.h"

#include <unordered_map>

#include "check/tiles.h"
#include "schedule/schedule.h"
#include "support/parallel.h"

namespace insitu {
namespace {

/// Fewer kernels than this are not worth a thread.
constexpr size_t kKernelsForThread = 4;

using Nodes = std::vector<const Node*>;

/// The kernel nodes, in groups that have one key.
template <typename Key>
std::vector<Nodes> group_kernels(const Graph& graph, const std::function<Key(const Node&)>& key) {
  std::vector<Nodes> groups;
  std::unordered_map<Key, size_t> positions;
  for_each_node(graph.body, [&](const Node& node) {
    if (node.kernel() == nullptr) return;
    auto [entry, is_new] = positions.try_emplace(key(node), groups.size());
    if (is_new) groups.emplace_back();
    groups[entry->second].push_back(&node);
  });
  return groups;
}

Estimator typical_sizes(const Graph& graph) {
  return [&graph](const Index& size) { return graph.typical(size); };
}

void share(tile::Schedule schedule, const Nodes& nodes, Schedules& schedules) {
  auto shared = std::make_shared<const tile::Schedule>(std::move(schedule));
  for (const Node* node : nodes) schedules[node->results[0]] = shared;
}

tile::Schedule proved_plain_schedule(const Graph& graph, const Kernel& kernel,
                                     const Target& target) {
  tile::Schedule plain = plain_schedule(kernel, target, typical_sizes(graph));
  if (auto claim = find_tile_fault(plain))
    throw InternalError("even of a plain schedule it is unproved that " + *claim);
  return plain;
}

}  // namespace

Schedules schedule_kernels(const Graph& graph, const Target& target) {
  Schedules schedules(graph.values.size());
  std::vector<Nodes> groups =
      group_kernels<Identity>(graph, [](const Node& node) { return identity_of(*node.kernel()); });
  in_parallel(groups.size(), kKernelsForThread, [&](size_t i) {
    share(choose_schedule(*groups[i][0]->kernel(), target, typical_sizes(graph)), groups[i],
          schedules);
  });
  return schedules;
}

std::vector<std::string> check_tiles(const Graph& graph, Schedules& schedules,
                                     const Target& target) {
  std::vector<Nodes> groups = group_kernels<tile::SharedSchedule>(
      graph, [&](const Node& node) { return schedules[node.results[0]]; });
  std::vector<std::string> notes(groups.size());
  in_parallel(groups.size(), kKernelsForThread, [&](size_t i) {
    const Node& node = *groups[i][0];
    auto claim = find_tile_fault(*schedules[node.results[0]]);
    if (!claim) return;
    share(proved_plain_schedule(graph, *node.kernel(), target), groups[i], schedules);
    notes[i] = fmt::format("{} takes a plainer schedule, since it is unproved that {}",
                           graph.values[node.results[0]].name, *claim);
  });
  std::erase(notes, "");
  return notes;
}

CopyScheduler copy_scheduler(const Target& target) {
  return [target](const Graph& graph, const Kernel& copy) {
    tile::Schedule chosen = choose_schedule(copy, target, typical_sizes(graph));
    return std::make_shared<const tile::Schedule>(
        find_tile_fault(chosen) ? proved_plain_schedule(graph, copy, target) : std::move(chosen));
  };
}

}  // namespace insitu
