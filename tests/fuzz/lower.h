#pragma once

#include "driver/pipeline.h"
#include "report/report.h"

/// Whatever a reader accepts, each stage before LLVM must accept too, or refuse with an Error.
inline void lower_and_explain(insitu::Graph graph, bool optimize) {
  using namespace insitu;
  static const Target target = {
      .features = "+sse2,+avx,+avx2,+fma", .vector_bytes = 32, .threads = 2};
  const CompileOptions options{.opt_level = optimize ? 2 : 0};
  const Plan plan = plan_graph(std::move(graph), target, options);
  lower_plan(plan, options);
  explain(describe(plan), {.threads = target.threads});
}
