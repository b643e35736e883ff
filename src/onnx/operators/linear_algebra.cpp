#include "ops/linear_algebra.h"

#include <cmath>

#include "onnx/table.h"
#include "ops/determinant.h"
#include "ops/elementwise.h"
#include "ops/formulas.h"
#include "ops/shape.h"

namespace insitu::onnx {
namespace {

ValueId scaled(Builder& builder, ValueId data, double factor) {
  if (factor == 1) return data;
  return ops::elementwise(builder, data, [&](const Scalar& x) {
    const bool is_exact = is_float(x.dtype()) || factor == std::trunc(factor);
    const Scalar wide = is_exact ? ops::widen(x) : cast(DType::F64, x);
    return cast(x.dtype(), wide * ops::like(wide, factor));
  });
}

ValueId import_gemm(Call& call) {
  Builder& builder = call.builder();
  const ValueId plain = ops::matmul(builder, call.input(0, 2), call.input(1, 2),
                                    {call.flag("transA"), call.flag("transB")});
  const ValueId result = scaled(builder, plain, call.real("alpha", 1));
  const double beta = call.real("beta", 1);
  const std::optional<ValueId> addend = call.optional_input(2);
  if (!addend || beta == 0) return result;
  ops::require_broadcast(builder, builder.shape(*addend), builder.shape(result));
  return ops::binary(builder, ScalarOp::Add, result, scaled(builder, *addend, beta));
}

}  // namespace

void add_linear_algebra_operators(OperatorTable& table) {
  table.add("MatMul",
            [](Call& call) { return ops::matmul(call.builder(), call.input(0), call.input(1)); });
  table.add("Gemm", import_gemm);
  table.add("Einsum", [](Call& call) {
    return ops::einsum(call.builder(), call.text("equation"), call.all_inputs());
  });
  table.add("Det", [](Call& call) { return ops::determinant(call.builder(), call.input(0)); });
}

}  // namespace insitu::onnx
