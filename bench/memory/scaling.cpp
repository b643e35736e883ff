// The CPU time of planning and checking, on programs of 10,000 and of 100,000 operators.

#include <fmt/core.h>

#include <ctime>

#include "driver/pipeline.h"
#include "ops/elementwise.h"
#include "ops/indexing.h"
#include "ops/reduction.h"

namespace {

using namespace insitu;

using Maker = ValueId (*)(Builder&, ValueId x, int64_t operators);

ValueId negate(Builder& b, ValueId x) { return ops::unary(b, ScalarOp::Neg, x); }
ValueId add(Builder& b, ValueId x, ValueId y) { return ops::binary(b, ScalarOp::Add, x, y); }

ValueId chain(Builder& b, ValueId x, int64_t operators) {
  for (; operators > 0; --operators) x = negate(b, x);
  return x;
}

/// Views, a refused overwrite, a split and a concat, over and over.
ValueId mixed(Builder& b, ValueId x, int64_t operators) {
  const Indices shape = b.shape(x);
  for (; operators > 0; operators -= 10) {
    ValueId flat = ops::reshape(b, x, {product(shape)});
    ValueId sum = add(b, ops::reshape(b, negate(b, flat), shape), x);
    ValueIds halves = ops::split(b, sum, 1, {32, 32});
    ValueId flipped = ops::flip(b, halves[1], {1});
    x = ops::concat(b, {add(b, flipped, halves[1]), negate(b, halves[0])}, 1);
  }
  return x;
}

/// Half of all values are alive at once.
ValueId wide(Builder& b, ValueId x, int64_t operators) {
  ValueIds values{x};
  for (; operators > 0; operators -= 2) values.push_back(negate(b, values.back()));
  for (x = values.back(); values.size() > 1; values.pop_back()) x = add(b, x, values.end()[-2]);
  return x;
}

/// Half of all values are live views of one.
ValueId aliased(Builder& b, ValueId x, int64_t operators) {
  ValueId base = negate(b, x);
  ValueIds views;
  for (; operators > 0; operators -= 2) views.push_back(ops::copy(b, base));
  for (ValueId view : views) x = add(b, view, x);
  return x;
}

ValueId joined(Builder& b, ValueId x, int64_t operators) {
  ValueIds parts;
  for (; operators > 0; --operators) parts.push_back(negate(b, x));
  return ops::concat(b, parts, 1);
}

double seconds_for(Maker program, int64_t operators, bool symbolic) {
  Builder b;
  ValueId x = b.input("x", {DType::F32, {symbolic ? b.input_size("n") : 16, 64}});
  ValueId result = ops::reduce(b, ScalarOp::Max, program(b, x, operators), {{1}});
  Graph graph = b.finish({result}, {"output0"});
  std::clock_t start = std::clock();
  plan_graph(std::move(graph), {.threads = 2}, {.passes = std::vector<std::string>()});
  return static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC;
}

}  // namespace

int main(int count, char** arguments) {
  const int64_t small = count > 1 ? std::atoll(arguments[1]) : 10'000;
  const std::pair<const char*, Maker> programs[] = {
      {"chain", chain}, {"mixed", mixed}, {"wide", wide}, {"aliased", aliased}, {"joined", joined}};
  fmt::print("{:<8} {:<9} {:>8} {:>8} {:>6}\n", "program", "sizes", small, 10 * small, "ratio");
  for (const auto& [name, program] : programs) {
    for (bool symbolic : {false, true}) {
      double few = seconds_for(program, small, symbolic);
      double many = seconds_for(program, 10 * small, symbolic);
      fmt::print("{:<8} {:<9} {:>7.2f}s {:>7.2f}s {:>6.1f}\n", name,
                 symbolic ? "symbolic" : "fixed", few, many, many / few);
    }
  }
}
