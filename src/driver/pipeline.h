#pragma once

#include "driver/options.h"
#include "driver/source.h"
#include "loops/lower.h"
#include "runtime/program.h"
#include "target/target.h"

/// The stages of a compile, in order. A command that needs only the first few stops there.
namespace insitu {

/// The CPU that a compile is for. It is the same whatever `options.threads` is.
Target target_of(const CompileOptions& options);

/// To be run, Relax text must have its constants' values, and in-place calls that are proved safe.
enum class ReadFor : uint8_t { Running, Checking };

/// The program as written, with its donated and carried inputs marked.
/// Throws NeedsInputValues if its structure depends on inputs that `options` doesn't know.
Graph read_graph(const ModelSource& source, const CompileOptions& options,
                 ReadFor purpose = ReadFor::Running);

/// Runs the pure passes.
void optimize_graph(Graph& graph, const Target& target, const CompileOptions& options);

/// Optimises, chooses tiles and where every value lives, and has the checkers prove both.
Plan plan_graph(Graph graph, const Target& target, const CompileOptions& options);

/// How many threads a call of the plan gets, on a machine that has enough cores.
int64_t threads_of(const Plan& plan, const CompileOptions& options);

Lowered lower_plan(const Plan& plan, const CompileOptions& options);

/// Every stage after reading. With a prefix for its entries, the code is a relocatable object.
Program compile_graph(Graph graph, const CompileOptions& options,
                      const std::optional<std::string>& bundle_prefix = {});

}  // namespace insitu
