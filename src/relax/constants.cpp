#include "relax/constants.h"

#include <cstring>
#include <optional>

#include "kernel/scalar.h"
#include "relax/literals.h"

namespace insitu::relax {
namespace {

bool calls_numpy(const Expr& expr, std::string_view function) {
  const std::string_view callee = expr.callee();
  return (callee.starts_with("np.") || callee.starts_with("numpy.")) &&
         callee.substr(callee.find('.') + 1) == function;
}

void gather_leaves(const Expr& expr, const std::vector<int64_t>& shape, size_t depth,
                   std::vector<const Expr*>& leaves) {
  const bool fits = depth == shape.size()
                        ? !expr.is_sequence()
                        : expr.is_sequence() && std::ssize(expr.items) == shape[depth];
  if (!fits) fail("the rows of a constant must be of one length");
  if (depth == shape.size()) {
    leaves.push_back(&expr);
    return;
  }
  for (const Expr& item : expr.items) gather_leaves(item, shape, depth + 1, leaves);
}

/// TVM's choice: bool, int32 or float32.
DType natural_dtype(const std::vector<const Expr*>& leaves) {
  DType dtype = leaves.empty() ? DType::F32 : DType::Bool;
  for (const Expr* leaf : leaves) {
    if (leaf->is_name("True") || leaf->is_name("False")) continue;
    if (!wrapped_integer_literal(*leaf)) return DType::F32;
    dtype = DType::I32;
  }
  return dtype;
}

uint64_t element_bits(const Expr& leaf, DType dtype, const Module& module) {
  const Expr& value = resolve_global(leaf, module);
  if (const auto whole = is_integer(dtype) ? wrapped_integer_literal(value) : std::nullopt) {
    const Scalar element = integer(dtype, *whole);
    const auto highest = static_cast<int64_t>(identity(ScalarOp::Min, dtype)->bits);
    const int64_t lowest = is_signed_integer(dtype) ? -highest - 1 : 0;
    if (size_of(dtype) < 8 && (*whole < lowest || *whole > highest)) {
      fail("{} does not fit in {}", *whole, to_string(dtype));
    }
    return element->bits;
  }
  const std::optional<double> real = real_literal(value);
  if (!real) fail("a constant must be written out as numbers, since insitu runs no Python");
  return is_float(dtype) ? encode_float(*real, dtype) : number(dtype, *real)->bits;
}

}  // namespace

Tensor constant_literal(const Expr& call, const Module& module) {
  const Expr* value = call.argument(0, "value");
  const Expr* dtype_name = call.argument(1, "dtype");
  if (value == nullptr || call.items.size() > 3) fail("R.const takes a value and a dtype");
  if (call.items.size() == 3 && call.items[2].kind == Expr::Kind::Keyword &&
      call.items[2].text != "dtype" && call.items[2].text != "value") {
    fail("R.const has no argument '{}'", call.items[2].text);
  }
  value = &resolve_global(*value, module);
  if (calls_numpy(*value, "array") && value->argument(0, "object") != nullptr) {
    if (dtype_name == nullptr) dtype_name = value->argument(1, "dtype");
    value = value->argument(0, "object");
  }
  std::vector<int64_t> shape;
  for (const Expr* row = value; row->is_sequence(); row = row->items.data()) {
    shape.push_back(std::ssize(row->items));
    if (row->items.empty()) break;
  }
  std::vector<const Expr*> leaves;
  gather_leaves(*value, shape, 0, leaves);
  const DType dtype =
      dtype_name != nullptr ? dtype_literal(*dtype_name, module) : natural_dtype(leaves);
  const Tensor tensor = Tensor::allocate(dtype, shape);
  const auto width = static_cast<size_t>(size_of(dtype));
  for (size_t i = 0; i < leaves.size(); ++i) {
    const uint64_t bits = element_bits(*leaves[i], dtype, module);
    std::memcpy(tensor.data + i * width, &bits, width);
  }
  return tensor;
}

bool is_metadata_entry(const Expr& expr) {
  const auto subscript = [](const Expr& e) {
    return e.kind == Expr::Kind::Subscript && e.items.size() == 2;
  };
  return subscript(expr) && subscript(expr.items[0]) && expr.items[0].items[0].is_name("metadata");
}

}  // namespace insitu::relax
