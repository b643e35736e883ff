#include "driver/decoding.h"

#include <algorithm>

#include "driver/assemble.h"
#include "support/suggest.h"
#include "transform/interface.h"
#include "transform/narrow_state.h"

namespace insitu {
namespace {

/// A bound costs only addresses, since a state's pages are touched as it fills.
constexpr int64_t kDefaultCacheLength = 8192;
/// Attention takes little of a step while the cache is short, so its tiles are chosen for this.
constexpr int64_t kTypicalCacheLength = 1024;

/// Calls `visitor` with each symbolic dimension of a carried input that its next value changes.
void for_each_change(const Graph& graph,
                     const std::function<void(const Index& size, const Index& next)>& visitor) {
  for (const Carry& carry : graph.carried) {
    const Indices& before = graph.type(graph.body.parameters[carry.input]).shape;
    const Indices& after = graph.type(graph.body.results[carry.output]).shape;
    for (size_t axis = 0; axis < before.size(); ++axis) {
      if (before[axis].is_size() && before[axis] != after[axis]) visitor(before[axis], after[axis]);
    }
  }
}

std::optional<DType> narrow_state_dtype(const std::string& name) {
  if (name.empty() || name == "float32") return std::nullopt;
  if (name != "float16" && name != "int16" && name != "int8")
    fail("a state's dtype is 'float32', 'float16', 'int16' or 'int8', not '{}'", name);
  return dtype_named(name);
}

void set_typical(Graph& graph, const std::string& name, int64_t extent) {
  for (Symbol& symbol : graph.symbols) {
    if (symbol.size.name() == name)
      symbol.typical = std::min(extent, symbol.size.as_atom()->at_most.value_or(extent));
  }
}

/// A mask's length has a name of its own, though it must be that of the cache after the step.
void lengthen_typical_caches(Graph& graph) {
  std::vector<std::pair<Index, Index>> changes;
  for_each_change(graph,
                  [&](const Index& size, const Index& next) { changes.emplace_back(size, next); });
  for (const auto& [size, next] : changes) {
    const int64_t bound = size.as_atom()->at_most.value_or(kDefaultCacheLength);
    set_typical(graph, size.name(), std::min(kTypicalCacheLength, (bound + 1) / 2));
  }
  for (const Carry& carry : graph.carried) {
    if (!carry.window) continue;
    const Index& size = graph.type(graph.body.parameters[carry.input]).shape[carry.window->axis];
    set_typical(graph, size.name(), std::min(graph.typical(size), carry.window->rows));
  }
  for (const Node& node : graph.body.nodes) {
    const auto* required = std::get_if<Require>(&node.op);
    if (required == nullptr || required->relation != Require::Relation::Equal) continue;
    for (const auto& [size, next] : changes) {
      const Index& other = required->left == next ? required->right : required->left;
      if ((required->left == next || required->right == next) && other.is_size())
        set_typical(graph, other.name(), graph.typical(next));
    }
  }
}

}  // namespace

std::vector<std::pair<std::string, std::string>> pair_caches(
    const Graph& graph, std::vector<std::pair<std::string, std::string>> pairs) {
  for (const ValueId input : graph.body.parameters) {
    const std::string& name = graph.values[input].name;
    if (name.find("encoder") != std::string::npos || name.find("cross") != std::string::npos)
      continue;
    if (std::ranges::any_of(pairs, [&](const auto& pair) { return pair.first == name; })) continue;
    for (const std::string_view prefix : {"past", "past_key_values"}) {
      if (!name.starts_with(prefix)) continue;
      const std::string next = "present" + name.substr(prefix.size());
      if (std::ranges::count(graph.output_names, next) > 0) pairs.emplace_back(name, next);
    }
  }
  if (pairs.empty()) {
    fail(
        "no input is named as a cache is, such as 'past_key_values.0.key' beside the output "
        "'present.0.key'; export the model with its past, or name the pairs to carry");
  }
  return pairs;
}

bool settle_cache_sizes(const Graph& graph, bool all, ImportOptions& options) {
  bool changed = false;
  for (const Carry& carry : graph.carried) {
    if (!carry.window) continue;
    const Index& size = graph.type(graph.body.parameters[carry.input]).shape[carry.window->axis];
    const int64_t rows = carry.window->rows;
    int64_t& bound = options.max_dims.try_emplace(size.name(), rows).first->second;
    // A cache that is bounded below its window never slides.
    if (bound < rows || bound >= rows + kDefaultCacheLength) continue;
    bound = rows + kDefaultCacheLength;
    changed = true;
  }
  if (!all) return changed;
  for_each_change(graph, [&](const Index& size, const Index& next) {
    const bool added = next.is_constant()
                           ? options.dims.try_emplace(size.name(), next.constant_term()).second
                           : options.max_dims.try_emplace(size.name(), kDefaultCacheLength).second;
    changed = changed || added;
  });
  return changed;
}

std::map<std::string, int64_t> single_step_dims(const Graph& graph) {
  std::map<std::string, int64_t> dims;
  for_each_change(graph, [&](const Index& size, const Index& next) {
    if (const Index added = next - size; added.is_size()) dims[added.name()] = 1;
  });
  return dims;
}

void adapt_for_decoding(Graph& graph, const CompileOptions& options) {
  if (const auto dtype = narrow_state_dtype(options.state_dtype)) keep_state_in(graph, *dtype);
  for (const std::string& name : options.last_position)
    keep_last_position(graph, find_port(signature_of(graph).outputs, name, "output"));
  if (options.carry_caches) lengthen_typical_caches(graph);
  for (const auto& [name, extent] : options.typical_dims) set_typical(graph, name, extent);
}

}  // namespace insitu
