#include "driver/memory_limit.h"

#include <algorithm>
#include <array>

#include "report/usage.h"
#include "runtime/thread_pool.h"
#include "support/suggest.h"

namespace insitu {
namespace {

struct Attempt {
  double memory_weight;
  bool winograd;
};

/// From the fastest to the smallest. Direct convolutions have fewer stages, so more can be joined.
constexpr std::array kAttempts = {Attempt{1, true},   Attempt{3, true},   Attempt{10, true},
                                  Attempt{100, true}, Attempt{10, false}, Attempt{100, false}};

std::map<std::string, int64_t> bounds_of(const Graph& graph) {
  std::map<std::string, int64_t> bounds;
  for (const Symbol& symbol : graph.symbols) {
    if (auto most = symbol.size.as_atom()->at_most) bounds[symbol.size.name()] = *most;
  }
  return bounds;
}

void require_bounds(const Plan& plan) {
  for (const Storage& storage : plan.storages) {
    if (storage.kind == Storage::Kind::Heap) {
      fail("no limit on memory can be kept: data decides the size '{}', and nothing bounds it",
           printable(plan.graph.symbols[storage.number].size.name()));
    }
    Indices sizes;
    if (storage.kind == Storage::Kind::Arena) collect_sizes(storage.bytes, sizes);
    for (const Index& size : sizes) {
      if (size == thread_count() || size.as_atom()->at_most) continue;
      fail(
          "memory grows with the size '{0}', so a limit on it needs --dim {0}=N or --max-dim "
          "{0}=N (in Python, dims or max_dims)",
          printable(size.name()));
    }
  }
}

/// Its place is that of the first node to be complete at the peak.
Error too_little(int64_t limit, const Plan& plan, const Description& description,
                 const Usage::Arena& arena) {
  const auto value = std::ranges::find_if(description.values, [&](const Description::Value& each) {
    return !each.is_constant && each.step >= static_cast<int64_t>(arena.peak_step);
  });
  Place place;
  std::string computed;
  for_each_node(plan.graph.body, [&](const Node& node) {
    if (value == description.values.end() || node.results.empty() ||
        plan.graph.values[node.results[0]].name != value->name) {
      return;
    }
    place = node.place;
    computed = fmt::format(", which computes '{}'", printable(value->name));
  });
  return Error(fmt::format("no plan fits in {} bytes of working memory; the least that would do is "
                           "{}\n  the peak is at step {} ({}){}",
                           limit, arena.bytes, arena.peak_step,
                           printable(description.steps.at(arena.peak_step)), computed),
               place);
}

}  // namespace

Plan plan_within(int64_t limit, const Graph& graph, const OptimizeOptions& options,
                 const Planner& planner) {
  const std::map<std::string, int64_t> bounds = bounds_of(graph);
  std::optional<Error> failure;
  std::optional<Plan> for_one_thread;
  int64_t least = INT64_MAX;
  for (const Attempt& attempt : kAttempts) {
    if (!attempt.winograd && !options.winograd) continue;
    OptimizeOptions adjusted = options;
    adjusted.memory_weight = attempt.memory_weight;
    adjusted.winograd = options.winograd && attempt.winograd;
    Graph sized = graph;
    // The sizes that matter are now the largest.
    for (Symbol& symbol : sized.symbols) {
      if (failure) symbol.typical = symbol.size.as_atom()->at_most.value_or(symbol.typical);
    }
    Plan plan = planner(std::move(sized), adjusted);
    require_bounds(plan);
    const Description description = description_of(plan);
    if (Usage(description, bounds, options.target.threads).arena_bytes() <= limit) return plan;
    const Usage alone(description, bounds, 1);
    if (alone.arena_bytes() >= least) continue;
    least = alone.arena_bytes();
    failure = too_little(limit, plan, description, alone.arenas()[0]);
    if (least <= limit && !for_one_thread) for_one_thread = std::move(plan);
  }
  if (!for_one_thread) throw Error(failure.value());
  return std::move(*for_one_thread);
}

int64_t most_threads_within(std::optional<int64_t> limit, const Plan& plan) {
  if (!limit) return kMostThreads;
  const Description description = description_of(plan);
  const std::map<std::string, int64_t> bounds = bounds_of(plan.graph);
  int64_t threads = 1;
  for (int64_t step = kMostThreads / 2; step > 0; step /= 2) {
    if (Usage(description, bounds, threads + step).arena_bytes() <= *limit) threads += step;
  }
  return threads;
}

}  // namespace insitu
