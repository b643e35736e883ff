#pragma once

#include <functional>
#include <string>
#include <vector>

#include "graph/graph.h"

namespace insitu::relax {

/// Kernels and Requires that are to become one loop-level function.
struct KernelGroup {
  std::vector<const Node*> nodes;
  ValueIds results;

  /// What the kernels read from outside, in the order of first use.
  ValueIds arguments() const;
  /// Every size that it mentions.
  Indices sizes() const;
  /// The argument that the last kernel asks to write over.
  std::optional<ValueId> destination() const;
};

struct LoopFunction {
  std::string definition;  ///< What follows "def name".
  Indices size_arguments;  ///< No buffer's shape gives these, so they follow the tensor arguments.
  size_t size_count = 0;   ///< It uses the type variables `size_variable(0)` and up.
};

/// Whether it is free of quotients, minima and maxima. TVM may spell those another way than we do,
/// and then cannot prove the two equal.
bool is_polynomial(const Index& size);

std::string size_variable(size_t number);

/// The text of a T.prim_func. Groups that compute alike give the same text.
LoopFunction write_loops(const Graph& graph, const KernelGroup& group);

/// `variable` spells each axis and size, and `literal` each number.
std::string spell_index(const Index& index,
                        const std::function<std::string(const Index&)>& variable,
                        const std::function<std::string(int64_t)>& literal);

/// "a, b, c".
std::string comma_separated(const std::vector<std::string>& items);
/// "(a, b)", "(a,)" or "()".
std::string tuple_text(const std::vector<std::string>& items);

}  // namespace insitu::relax
