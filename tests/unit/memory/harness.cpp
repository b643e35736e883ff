#include "harness.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cstdlib>

#include "byte_machine.h"
#include "check/checker.h"
#include "graph/interpreter.h"
#include "plan/report.h"

namespace insitu::testing {

int64_t count_from_environment(const char* name, int64_t usual) {
  const char* text = std::getenv(name);
  return text != nullptr ? std::stoll(text) : usual;
}

const Target& test_target() {
  static const Target kTarget{.threads = 2};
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

Plan expect_sound_plan(const Graph& graph, const std::vector<Tensor>& inputs,
                       const PlanOptions& options) {
  Plan plan = plan_memory(graph, test_target(), options);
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

}  // namespace insitu::testing
