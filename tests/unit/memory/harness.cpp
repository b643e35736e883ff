#include "harness.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cstdlib>

#include "byte_machine.h"
#include "check/checker.h"
#include "driver/assemble.h"
#include "driver/pipeline.h"
#include "driver/tiles.h"
#include "emit/codegen.h"
#include "emit/link.h"
#include "emit/target.h"
#include "graph/interpreter.h"
#include "report/report.h"
#include "runtime/named_call.h"

namespace insitu::testing {

int64_t count_from_environment(const char* name, int64_t usual) {
  const char* text = std::getenv(name);
  return text != nullptr ? std::stoll(text) : usual;
}

const Target& test_target() {
  static const Target kTarget = find_target("", "", 2);
  return kTarget;
}

bool same_bytes(const std::vector<Tensor>& a, const std::vector<Tensor>& b) {
  return std::equal(a.begin(), a.end(), b.begin(), b.end(), [](const Tensor& x, const Tensor& y) {
    Tensor left = x.clone();
    Tensor right = y.clone();
    return x.shape == y.shape && x.dtype == y.dtype &&
           std::equal(left.data, left.data + left.byte_count(), right.data);
  });
}

Plan unchecked_plan(const Graph& graph, PlanOptions options) {
  Schedules schedules = schedule_kernels(graph, test_target());
  EXPECT_EQ(check_tiles(graph, schedules, test_target()), std::vector<std::string>());
  options.threads = test_target().threads;
  return plan_memory(graph, schedules, copy_scheduler(test_target()), options);
}

Plan expect_sound_plan(const Graph& graph, const std::vector<Tensor>& inputs,
                       const PlanOptions& options) {
  Plan plan = unchecked_plan(graph, options);
  verify(plan.graph);
  std::string problem = find_plan_fault(plan).value_or("");
  Verdict verdict = follow_plan(plan, inputs);
  if (verdict.kind != Verdict::Kind::Right) {
    problem += " [enumeration: " + verdict.message + "]";
  } else if (!same_bytes(verdict.outputs, interpret(graph, inputs))) {
    problem += " [the results differ from the interpreter's]";
  }
  if (!problem.empty()) {
    ADD_FAILURE() << problem << "\n" << to_string(plan) << to_string(plan.graph);
  }
  return plan;
}

Graph optimized(Graph graph) {
  optimize_graph(graph, test_target(), {});
  return graph;
}

std::vector<Tensor> run_generated_code(const Plan& plan, const std::vector<Tensor>& inputs,
                                       bool sanitize, const Target& target) {
  CompileOptions options{.threads = target.threads, .sanitize = sanitize};
  Lowered lowered = lower_plan(plan, options);
  std::string code = link_objects(emit_objects(*lowered.module, target), LinkOutput::SharedObject);
  auto executable = std::make_shared<const Executable>(
      assemble_program(plan, lowered, std::move(code), target, options), target.threads);
  std::vector<Tensor> copies;
  std::vector<Argument> arguments;
  copies.reserve(inputs.size());
  for (ValueId input : plan.graph.body.parameters) {
    copies.push_back(inputs[copies.size()].clone());
    arguments.push_back(Argument::of(plan.graph.values[input].name, copies.back(), true));
  }
  std::vector<Tensor> outputs;
  call(executable, arguments, outputs, {.poison = true});
  return outputs;
}

}  // namespace insitu::testing
