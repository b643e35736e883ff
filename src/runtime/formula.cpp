#include "runtime/formula.h"

#include <algorithm>
#include <array>

#include "support/arithmetic.h"

namespace insitu {
namespace {

[[noreturn]] void fail_malformed() { fail("a size formula is malformed or too deep"); }

int64_t apply_formula_op(int64_t op, int64_t a, int64_t b) {
  switch (op) {
    case Formula::Add:
      return checked_add(a, b);
    case Formula::Multiply:
      return checked_multiply(a, b);
    case Formula::FloorDivide:
      return floor_divide(a, b);
    case Formula::Modulo:
      return checked_add(a, checked_multiply(checked_multiply(b, floor_divide(a, b)), -1));
    case Formula::Min:
      return std::min(a, b);
    case Formula::Max:
      return std::max(a, b);
    default:
      fail_malformed();
  }
}

}  // namespace

int64_t Formula::evaluate(std::span<const int64_t> sizes) const {
  std::array<int64_t, 1024> stack;
  size_t depth = 0;
  for (size_t i = 0; i < postfix.size(); ++i) {
    const int64_t op = postfix[i];
    if (op == Constant || op == Size) {
      if (++i == postfix.size() || depth == stack.size()) fail_malformed();
      if (op == Size && static_cast<size_t>(postfix[i]) >= sizes.size()) fail_malformed();
      stack[depth++] = op == Size ? sizes[postfix[i]] : postfix[i];
    } else {
      if (depth < 2) fail_malformed();
      --depth;
      stack[depth - 1] = apply_formula_op(op, stack[depth - 1], stack[depth]);
    }
  }
  if (depth != 1) fail_malformed();
  return stack[0];
}

}  // namespace insitu
