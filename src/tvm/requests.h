#pragma once

#include <cstddef>
#include <functional>
#include <string>
#include <vector>

#include "graph/graph.h"

namespace insitu {

/// Adds the inputs of these names to `graph.donated`. A name that no input has is an error.
void donate_inputs(Graph& graph, const std::vector<std::string>& names);

/// Proves each written in-place call safe, or throws UnsafeError with the write, the value that it
/// damages and the later read. Returns how many such calls there are.
///
/// The graph must be as it was read, with `donated` set. Each result is taken for a view unless it
/// is proved to be none, and the calls are taken to run in the order written.
size_t check_requests(const Graph& graph);

/// A written call that is safe only as long as TVM fuses, merges and folds nothing.
struct Caveat {
  std::string message;
  Place place;
};

/// For a graph that `check_requests` accepts.
std::vector<Caveat> find_caveats(const Graph& graph);

/// Checks the written calls, and has each other kernel request the first of `candidates(node)`
/// that it may overwrite, with no caveat.
void request_safe_writes(Graph& graph, const std::function<ValueIds(const Node&)>& candidates);

}  // namespace insitu
