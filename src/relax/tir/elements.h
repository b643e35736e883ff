#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "kernel/scalar.h"

namespace insitu::relax {

/// The value of an expression in a loop-level function.
struct Element {
  Scalar scalar;
  std::optional<Index> index;  ///< The same value, if it follows from axes and sizes alone.
  bool is_literal = false;     ///< A bare Python number, which takes the type of its partner.
  /// For a condition: what is known not to be negative where it holds, and where it does not.
  Indices if_true;
  Indices if_false;
};

Element index_element(const Index& index, DType dtype = DType::I64);
Element converted(const Element& element, DType dtype);
/// Converts both to the type that TVM gives an operation on them.
void unify(Element& a, Element& b);

/// An operator ("+") or a function ("T.exp"). Throws if there is none such for these arguments.
Element apply_to_elements(std::string_view operation, std::vector<Element> arguments);

bool uses_any(const Scalar& scalar, const Indices& axes);

}  // namespace insitu::relax
