#pragma once

#include <map>
#include <string>
#include <vector>

#include "relax/sizes.h"
#include "relax/tir/elements.h"
#include "relax/tir/stores.h"

namespace insitu::relax {

/// What names mean at one point of a loop-level function, and what holds there.
class LoopScope {
 public:
  LoopScope(const Module& module, const StoreList& list) : module_(module), list_(list) {}

  Element evaluate(const Expr& expr);
  Index size(const Expr& expr) const { return evaluate_size(expr, module_, size_lookup()); }
  SizeLookup size_lookup() const;

  /// The buffer that a subscript is on, and its indices.
  std::pair<size_t, std::vector<Element>> access(const Expr& subscript);
  /// Whether the index is in [0, extent) wherever no fact is negative.
  static bool stays_within(const Element& index, const Index& extent, const Indices& facts);
  /// What to look up for an index that is not known to stay within dimension `d` of a buffer.
  Scalar position_of(const Element& index, size_t buffer, size_t d) const;
  bool depends_on_arguments(const Scalar& scalar) const;

  std::map<std::string, Element> variables;
  std::map<std::string, size_t> buffers;
  Indices axes;
  Indices reduction_axes;           ///< Those of the innermost block.
  std::vector<Element> conditions;  ///< Each holds here.

 private:
  Element dispatch(const Expr& expr);
  Element evaluate_call(const Expr& call);
  Element typed_constant(DType dtype, const Expr& value);
  Element choose(const Expr& condition, const Expr& if_true, const Expr& if_false);
  Element load_element(const Expr& subscript);

  const Module& module_;
  const StoreList& list_;
};

}  // namespace insitu::relax
