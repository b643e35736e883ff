#pragma once

#include <functional>
#include <optional>
#include <unordered_map>
#include <vector>

#include "graph/graph.h"
#include "graph/symbolic.h"

namespace insitu {

/// Finds what follows about values from constants and sizes alone, by evaluating their kernels.
///
///   gather(concat(shape(x), [4]), 0) * 2   =>   2 * n
///
/// Knowing nothing is always a safe answer. Each value is studied once.
class Evaluator {
 public:
  struct Program {
    std::function<const Value&(ValueId)> value;
    /// Null for a constant or a parameter.
    std::function<const Node*(ValueId)> definition;
  };
  explicit Evaluator(Program program) : program_(std::move(program)) {}

  /// As Builder::try_constant and Builder::try_elements.
  std::optional<Tensor> constant(ValueId value);
  std::optional<Indices> elements(ValueId value);
  /// What the answers of `elements` since the last call rest on. The caller must require it.
  std::vector<ExactWhile> take_conditions();

 private:
  class KernelRun;
  using Elements = std::vector<std::optional<Symbolic>>;

  struct Facts {
    bool foldable =
        false;            ///< It follows from constants alone, though `tensor` may be yet to come.
    bool opaque = false;  ///< No element can be known.
    std::optional<Tensor> tensor;
    Elements elements;  ///< Row-major, for a small value that is neither of those.
  };

  const Facts& study(ValueId root);
  Facts derive(ValueId value);
  void fold(ValueId value);
  void add_conditions_behind(ValueId root);

  Program program_;
  std::unordered_map<int32_t, Facts> facts_;
  /// By the value whose kernel raised them. They matter once an answer depends on that value.
  std::unordered_map<int32_t, std::vector<ExactWhile>> pending_;
  std::vector<ExactWhile> conditions_;
};

}  // namespace insitu
