#pragma once

#include <cstddef>
#include <vector>

#include "graph/graph.h"

namespace insitu::memory {

/// For each block of a graph, outer ones first: its nodes' positions in the order to run them.
using Order = std::vector<std::vector<size_t>>;

/// Distinct orders that may keep few bytes alive, the written one first.
///
///   a = f(x); b = g(x); s = sum(a); t = sum(b)   =>   a = f(x); s = sum(a); b = g(x); t = sum(b)
///
/// Nothing crosses a node that binds or tests a size during the call, or has blocks.
std::vector<Order> propose_orders(const Graph& graph);

/// The peak of live bytes in this order, if no value shared any.
int64_t estimate_peak(const Graph& graph, const Order& order);

void apply_order(Graph& graph, const Order& order);

}  // namespace insitu::memory
