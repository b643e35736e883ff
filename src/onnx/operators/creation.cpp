#include "ops/creation.h"

#include <cmath>
#include <cstring>

#include "onnx/table.h"
#include "onnx/values.h"
#include "ops/formulas.h"
#include "ops/shape.h"

namespace insitu::onnx {
namespace {

ValueId import_constant(Call& call) {
  Builder& builder = call.builder();
  if (call.has("value_string") || call.has("value_strings")) {
    call.fail(ErrorCode::Unsupported, "the type string is not supported");
  }
  if (call.has("value_int")) {
    return builder.constant(tensor_of(Integers{call.integer("value_int")}, true));
  }
  if (call.has("value_ints")) return builder.constant(tensor_of(call.integers("value_ints")));
  if (call.has("value_float")) {
    const auto value = static_cast<float>(call.real("value_float"));
    return builder.constant(tensor_of(std::vector{value}, true));
  }
  if (call.has("value_floats")) return builder.constant(tensor_of(call.reals("value_floats")));
  return call.constant(call.has("sparse_value") ? "sparse_value" : "value");
}

ValueId import_constant_of_shape(Call& call) {
  Scalar fill = number(DType::F32, 0);
  if (call.has("value")) {
    const Tensor value = call.tensor("value");
    if (value.element_count() != 1) call.fail("its value must have one element");
    uint64_t bits = 0;
    std::memcpy(&bits, value.data, value.byte_count());
    fill = constant_bits(value.dtype, bits);
  }
  return ops::full(call.builder(), sizes_in(call, call.input(0), "shape"), fill);
}

/// The length of an integer range whose ends follow from sizes.
std::optional<Index> symbolic_length(Call& call) {
  Builder& builder = call.builder();
  const std::optional<Indices> start = builder.try_elements(call.input(0));
  const std::optional<Indices> limit = builder.try_elements(call.input(1));
  const std::optional<Indices> delta = builder.try_elements(call.input(2));
  if (!start || !limit || !delta || !delta->at(0).is_constant()) return {};
  return ops::range_length(start->at(0), limit->at(0), delta->at(0).constant_term());
}

ValueId import_range(Call& call) {
  Builder& builder = call.builder();
  const ValueId first = call.input(0);
  ops::require_same_dtype(builder, {first, call.input(1), call.input(2)});
  const DType dtype = builder.dtype(first);
  if (dtype == DType::Bool) call.fail("its inputs cannot be bool");
  const DType stash = call.dtype("stash_type", DType::F32);
  const DType working = ops::working_type(dtype) == dtype || !is_float(stash) ? dtype : stash;
  const Scalar start = call.scalar(0);
  const Scalar limit = call.scalar(1);
  const Scalar delta = call.scalar(2);
  if (constant_real(builder, call.input(2)) == 0.0) call.fail("its step cannot be 0");

  std::optional<Index> length = symbolic_length(call);
  if (!length) {
    const DType exact = is_float(dtype) ? DType::F64 : DType::I64;
    const Scalar distance = cast(exact, limit) - cast(exact, start);
    const Scalar steps = is_float(dtype) ? unary(ScalarOp::Ceil, distance / cast(exact, delta))
                                         : -ops::floor_quotient(-distance, cast(exact, delta));
    length = as_size(builder, max(cast(DType::I64, steps), integer(DType::I64, 0)));
  }
  return builder.compute({tidied(call, *length)}, [&](const Indices& i) {
    const Scalar offset = cast(working, index_value(i[0])) * cast(working, delta);
    return cast(dtype, cast(working, start) + offset);
  });
}

ValueId import_eye_like(Call& call) {
  const TensorType& type = call.builder().type(call.input(0, 2));
  return ops::eye(call.builder(), type.shape[0], type.shape[1], call.integer("k", 0),
                  call.dtype("dtype", type.dtype));
}

ValueId import_one_hot(Call& call) {
  Builder& builder = call.builder();
  const auto as_integers = [&](ValueId x) {
    if (!is_float(builder.dtype(x))) return x;
    return builder.compute(builder.shape(x),
                           [&](const Indices& i) { return cast(DType::I64, builder.at(x, i)); });
  };
  const ValueId values = call.input(2, 1);
  builder.require_equal(builder.shape(values)[0], 2, "it takes two values, off and on");
  const ops::OneHot options{.depth = size_in(call, as_integers(call.input(1)), "depth"),
                            .axis = call.integer("axis", -1),
                            .wrap_negative = call.opset() >= 11};
  return ops::one_hot(builder, as_integers(call.input(0)), builder.at(values, {1}),
                      builder.at(values, {0}), options);
}

ValueId import_trilu(Call& call) {
  const Scalar offset = call.has_input(1) ? cast(DType::I64, call.scalar(1)) : index_value(0);
  const auto kept = call.flag("upper", true) ? ops::Triangle::Upper : ops::Triangle::Lower;
  return ops::triangle(call.builder(), call.input(0), kept, offset);
}

}  // namespace

void add_creation_operators(OperatorTable& table) {
  table.add("Constant", import_constant);
  table.add("ConstantOfShape", import_constant_of_shape);
  table.add("Range", import_range);
  table.add("EyeLike", import_eye_like);
  table.add("OneHot", import_one_hot);
  table.add("Trilu", import_trilu);
}

}  // namespace insitu::onnx
