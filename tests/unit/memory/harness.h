#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "memory/planner.h"
#include "target/target.h"

namespace insitu::testing {

/// The value of an environment variable that asks for a longer run, or `usual`.
int64_t count_from_environment(const char* name, int64_t usual);

const Target& test_target();

bool same_bytes(const std::vector<Tensor>& a, const std::vector<Tensor>& b);

/// With its tiles proved, but not its reuse.
Plan unchecked_plan(const Graph& graph, PlanOptions options);

/// Plans the graph, has the checker prove the plan, and follows it byte by byte to the
/// interpreter's results. Adds a test failure for whatever goes wrong.
Plan expect_sound_plan(const Graph& graph, const std::vector<Tensor>& inputs,
                       const PlanOptions& options);

/// After the passes of an optimised build.
Graph optimized(Graph graph);

/// Compiles a plan without checking it, and calls it on copies of the inputs with a poisoned arena.
std::vector<Tensor> run_generated_code(const Plan& plan, const std::vector<Tensor>& inputs,
                                       bool sanitize, const Target& target = test_target());

}  // namespace insitu::testing
