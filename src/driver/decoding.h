#pragma once

#include <map>
#include <string>

#include "driver/options.h"
#include "graph/graph.h"

/// What a model needs so that it can be called a token at a time, with its caches carried.
namespace insitu {

/// Each input that is a cache, with the output that is its next value, by the exporters' names:
/// "past_key_values.0.key" and "present.0.key", or "past_0" and "present_0". A cache of the
/// encoder's keys and values never changes, so it has no pair. These follow the `pairs` that are
/// named already. Throws Error if there is none at all.
std::vector<std::pair<std::string, std::string>> pair_caches(
    const Graph& graph, std::vector<std::pair<std::string, std::string>> pairs);

/// Gives each cache that slides room for a call's rows beside its window. With `all`, it also
/// bounds each size of a cache that grows and has no bound, and fixes each that the model decides,
/// as it may the depth of a head. Returns whether the graph must be read again.
bool settle_cache_sizes(const Graph& graph, bool all, ImportOptions& options);

/// The sizes to fix for a step that adds one position to each cache. Empty if there are none.
std::map<std::string, int64_t> single_step_dims(const Graph& graph);

/// Applies `state_dtype`, `last_position` and `typical_dims`.
void adapt_for_decoding(Graph& graph, const CompileOptions& options);

}  // namespace insitu
