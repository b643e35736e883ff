// Operators on what is no tensor (shapes, numbers, names), and those that only pass a tensor on.

#include "ops/creation.h"
#include "ops/movement.h"
#include "relax/operator_table.h"

namespace insitu::relax {
namespace {

Object tensor_as_shape(Builder& b, const Arguments& a) {
  const ValueId x = a.tensor("expr");
  if (b.rank(x) != 1 || !b.shape(x)[0].is_constant() || !is_integer(b.dtype(x))) {
    b.fail("expected an integer vector of fixed length, but got {}", to_string(b.type(x)));
  }
  if (const auto known = b.try_elements(x)) return shape_object(*known);
  constexpr int64_t kMaxLength = 64;
  if (b.shape(x)[0].constant_term() > kMaxLength) b.fail("a shape has at most 64 dimensions");
  Indices shape;
  for (int64_t i = 0; i < b.shape(x)[0].constant_term(); ++i) {
    shape.push_back(b.bind_size(ops::full(b, {}, cast(DType::I64, b.at(x, {i})))));
  }
  return shape_object(shape);
}

Object view_of_memory(Builder& b, const Arguments& a) {
  // TVM prints a missing argument as an empty tuple.
  const auto given = [&](std::string_view name) {
    const auto* tuple = a.object(name).as<Tuple>();
    return a.has(name) && (tuple == nullptr || tuple->is_shape || !tuple->items->empty());
  };
  const ValueId x = a.tensor("data");
  const TensorType type{given("dtype") ? a.dtype("dtype") : b.dtype(x),
                        given("shape") ? a.sizes("shape") : b.shape(x)};
  return ops::view_bytes(b, x, type,
                         given("relative_byte_offset") ? a.size("relative_byte_offset") : 0);
}

}  // namespace

void add_value_operators(OperatorTable& table) {
  for (const char* signature : {"prim_value(value)", "dtype(value)", "str(value)"}) {
    table.add(signature, [](Builder&, const Arguments& a) { return a.object("value"); });
  }
  table.add("ExternFunc(global_symbol)",
            [](Builder&, const Arguments& a) { return a.text("global_symbol"); });
  table.add("null_value()", [](Builder&, const Arguments&) { return Object(); });
  table.add("shape(value)",
            [](Builder&, const Arguments& a) { return shape_object(a.sizes("value")); });
  table.add("ShapeExpr(values)",
            [](Builder&, const Arguments& a) { return shape_object(a.sizes("values")); });
  table.add("shape_of(expr)",
            [](Builder& b, const Arguments& a) { return shape_object(b.shape(a.tensor("expr"))); });
  table.add("size(expr)", [](Builder& b, const Arguments& a) {
    return ops::full(b, {}, index_value(b.type(a.tensor("expr")).element_count()));
  });
  table.add("shape_to_tensor(expr)", [](Builder& b, const Arguments& a) {
    const Indices shape = a.sizes("expr");
    return ops::from_indices(b, shape, {static_cast<int64_t>(shape.size())});
  });
  table.add("tensor_to_shape(expr)", tensor_as_shape);

  table.add("memory.view(data, shape=None, dtype=None, relative_byte_offset=None)", view_of_memory);
  for (const char* signature : {"memory.ensure_zero_offset(data)", "builtin.stop_lift_params(data)",
                                "stop_lift_params(data)", "grad.no_grad(data)"}) {
    table.add(signature,
              [](Builder& b, const Arguments& a) { return ops::copy(b, a.tensor("data")); });
  }
  for (const char* signature : {"grad.start_checkpoint(input)", "grad.end_checkpoint(input)"}) {
    table.add(signature,
              [](Builder& b, const Arguments& a) { return ops::copy(b, a.tensor("input")); });
  }
}

}  // namespace insitu::relax
