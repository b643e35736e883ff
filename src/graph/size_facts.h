#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "graph/graph.h"

namespace insitu {

/// What a graph states about its sizes: their bounds, and the requirements tested before it runs.
class SizeFacts {
 public:
  explicit SizeFacts(const Graph& graph);

  /// True only if it holds in every call that runs. False is always a safe answer.
  bool at_most(const Index& a, const Index& b) const;
  /// Whether it mentions a size that is only known during the call.
  bool depends_on_data(const Index& size) const;
  /// An upper bound over Input symbols, if there is one.
  std::optional<Index> largest(const Index& size) const;

 private:
  std::optional<Index> largest_atom(const Atom& atom) const;
  bool follows_from_requirement(const Index& nonnegative) const;

  std::map<std::string, std::optional<Index>> late_bounds_;
  /// Expressions that are at least zero, under each product of sizes that they mention.
  std::map<Index, Indices> requirements_;
};

/// Row-major, in bytes.
Indices dense_strides(DType dtype, const Indices& shape);

}  // namespace insitu
