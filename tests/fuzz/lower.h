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

/// For a reader whose graphs hardly differ, and take a thousand times as long to lower as to read.
inline void lower_now_and_then(insitu::Graph graph, std::string_view input) {
  const size_t hash = std::hash<std::string_view>()(input);
  if (hash % 256 < 2) lower_and_explain(std::move(graph), hash % 2 == 0);
}
