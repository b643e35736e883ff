#include "ops/elementwise.h"

#include <cfloat>

#include "onnx/table.h"
#include "onnx/values.h"
#include "ops/creation.h"
#include "ops/formulas.h"
#include "ops/shape.h"

namespace insitu::onnx {
namespace {

using ops::like;

template <ScalarOp op>
ValueId import_unary(Call& call) {
  return ops::unary(call.builder(), op, call.input(0));
}

template <ScalarOp op>
ValueId import_binary(Call& call) {
  return ops::binary(call.builder(), op, call.input(0), call.input(1));
}

template <ScalarOp op>
ValueId import_swapped(Call& call) {
  return ops::binary(call.builder(), op, call.input(1), call.input(0));
}

template <ScalarOp op>
ValueId import_variadic(Call& call) {
  const ValueIds inputs = call.all_inputs();
  ValueId result = inputs[0];
  for (size_t i = 1; i < inputs.size(); ++i) {
    result = ops::binary(call.builder(), op, result, inputs[i]);
  }
  return result;
}

ValueId numeric_input(Call& call, size_t position) {
  const ValueId x = call.input(position);
  if (call.builder().dtype(x) == DType::Bool) call.fail("input {} cannot be bool", position);
  return x;
}

/// `formula` of each element of the first input, in float32 if that is a half-width float.
ValueId activation(Call& call, const std::function<Scalar(const Scalar&)>& formula) {
  return ops::elementwise(call.builder(), call.float_input(0),
                          [&](const Scalar& x) { return cast(x.dtype(), formula(ops::widen(x))); });
}

template <Scalar (*formula)(const Scalar&)>
ValueId import_activation(Call& call) {
  return activation(call, formula);
}

template <Scalar (*formula)(const Scalar&)>
ValueId import_formula(Call& call) {
  return ops::elementwise(call.builder(), numeric_input(call, 0), formula);
}

Scalar reciprocal(const Scalar& x) { return like(x, 1) / x; }
Scalar softsign(const Scalar& x) { return x / (like(x, 1) + unary(ScalarOp::Abs, x)); }
Scalar hard_swish(const Scalar& x) { return x * ops::hard_sigmoid(x, 1.0 / 6, 0.5); }
Scalar mish(const Scalar& x) { return x * unary(ScalarOp::Tanh, ops::softplus(x)); }

ValueId import_mean(Call& call) {
  call.float_input(0);
  const auto count = static_cast<double>(call.input_count());
  return ops::elementwise(call.builder(), import_variadic<ScalarOp::Add>(call),
                          [&](const Scalar& sum) { return sum / like(sum, count); });
}

ValueId import_mod(Call& call) {
  if (call.flag("fmod")) return import_binary<ScalarOp::Rem>(call);
  return ops::elementwise(call.builder(), numeric_input(call, 0), call.input(1), ops::floor_mod);
}

ValueId import_bit_shift(Call& call) {
  call.text("direction");
  return call.choice("direction", {"LEFT", "RIGHT"}) == "LEFT"
             ? import_binary<ScalarOp::ShiftLeft>(call)
             : import_binary<ScalarOp::ShiftRight>(call);
}

ValueId import_clip(Call& call) {
  const ValueId data = numeric_input(call, 0);
  const DType dtype = call.builder().dtype(data);
  // A bound that is left out is the type's last finite value, so it still clips an infinity.
  const auto bound = [&](const char* name, size_t position, double side) -> Scalar {
    if (call.opset() < 11 && call.has(name)) return number(dtype, call.real(name));
    if (call.opset() >= 11 && call.has_input(position)) {
      ops::require_same_dtype(call.builder(), {data, call.input(position)});
      return call.scalar(position);
    }
    if (dtype == DType::F32) return number(dtype, side * FLT_MAX);
    return dtype == DType::F64 ? number(dtype, side * DBL_MAX) : Scalar();
  };
  const Scalar low = bound("min", 1, -1);
  const Scalar high = bound("max", 2, 1);
  return ops::elementwise(call.builder(), data, [&](const Scalar& x) {
    const Scalar raised = low ? max(x, low) : x;
    return high ? min(raised, high) : raised;
  });
}

ValueId import_prelu(Call& call) {
  Builder& builder = call.builder();
  const ValueId x = numeric_input(call, 0);
  ops::require_broadcast(builder, builder.shape(call.input(1)), builder.shape(x));
  return ops::elementwise(builder, x, call.input(1), ops::leaky_relu);
}

ValueId import_shrink(Call& call) {
  const double bias = call.real("bias", 0);
  const double limit = call.real("lambd", 0.5);
  return ops::elementwise(call.builder(), numeric_input(call, 0), [&](const Scalar& element) {
    const Scalar x = is_float(element.dtype()) ? ops::widen(element) : cast(DType::F64, element);
    const Scalar above = select(less(like(x, limit), x), x - like(x, bias), like(x, 0));
    return cast(element.dtype(), select(less(x, like(x, -limit)), x + like(x, bias), above));
  });
}

ValueId import_is_inf(Call& call) {
  const bool negative = call.flag("detect_negative", true);
  const bool positive = call.flag("detect_positive", true);
  return ops::elementwise(call.builder(), call.float_input(0), [&](const Scalar& x) {
    if (negative && positive) return ops::is_inf(x);
    if (!negative && !positive) return integer(DType::Bool, 0);
    return equal(x, identity(negative ? ScalarOp::Max : ScalarOp::Min, x.dtype()));
  });
}

void add_arithmetic(OperatorTable& table) {
  using enum ScalarOp;
  table.add("Abs", import_unary<Abs>);
  table.add("Neg", import_unary<Neg>);
  table.add("Floor", import_unary<Floor>);
  table.add("Ceil", import_unary<Ceil>);
  table.add("Round", import_unary<Round>);
  table.add("Sqrt", import_unary<Sqrt>);
  table.add("Exp", import_unary<Exp>);
  table.add("Log", import_unary<Log>);
  table.add("Erf", import_unary<Erf>);
  table.add("Sin", import_unary<Sin>);
  table.add("Cos", import_unary<Cos>);
  table.add("Tan", import_unary<Tan>);
  table.add("Asin", import_unary<Asin>);
  table.add("Acos", import_unary<Acos>);
  table.add("Atan", import_unary<Atan>);
  table.add("Sinh", import_unary<Sinh>);
  table.add("Cosh", import_unary<Cosh>);
  table.add("Tanh", import_unary<Tanh>);
  table.add("Asinh", import_unary<Asinh>);
  table.add("Acosh", import_unary<Acosh>);
  table.add("Atanh", import_unary<Atanh>);
  table.add("Reciprocal", import_activation<reciprocal>);
  table.add("Sign", import_formula<ops::sign>);
  table.add("Add", import_binary<Add>);
  table.add("Sub", import_binary<Sub>);
  table.add("Mul", import_binary<Mul>);
  table.add("Div", import_binary<Div>).limits = "An integer divided by zero is 0.";
  table.add("Mod", import_mod).limits = "An integer modulo zero is 0.";
  table.add("Pow",
            [](Call& call) { return ops::power(call.builder(), call.input(0), call.input(1)); });
  table.add("Sum", import_variadic<Add>);
  table.add("Min", import_variadic<Min>);
  table.add("Max", import_variadic<Max>);
  table.add("Mean", import_mean);
  table.add("Clip", import_clip);
}

void add_logic(OperatorTable& table) {
  using enum ScalarOp;
  table.add("Not", import_unary<Not>);
  table.add("And", import_binary<And>);
  table.add("Or", import_binary<Or>);
  table.add("Xor", import_binary<Xor>);
  table.add("BitwiseNot", import_unary<Not>);
  table.add("BitwiseAnd", import_binary<And>);
  table.add("BitwiseOr", import_binary<Or>);
  table.add("BitwiseXor", import_binary<Xor>);
  table.add("BitShift", import_bit_shift);
  table.add("Equal", import_binary<Equal>);
  table.add("Less", import_binary<Less>);
  table.add("LessOrEqual", import_binary<LessEqual>);
  table.add("Greater", import_swapped<Less>);
  table.add("GreaterOrEqual", import_swapped<LessEqual>);
  table.add("IsNaN", import_formula<ops::is_nan>);
  table.add("IsInf", import_is_inf);
  table.add("Where", [](Call& call) {
    return ops::where(call.builder(), call.input(0), call.input(1), call.input(2));
  });
}

void add_activations(OperatorTable& table) {
  table.add("Relu", import_formula<ops::relu>);
  table.add("Sigmoid", import_activation<ops::sigmoid>);
  table.add("Softplus", import_activation<ops::softplus>);
  table.add("Softsign", import_activation<softsign>);
  table.add("HardSwish", import_activation<hard_swish>);
  table.add("Mish", import_activation<mish>);
  table.add("PRelu", import_prelu).oldest_opset = 7;
  table.add("Shrink", import_shrink);
  table.add("Gelu", [](Call& call) {
    const bool exact = call.choice("approximate", {"none", "tanh"}) == "none";
    return activation(call, exact ? ops::gelu : ops::gelu_tanh);
  });
  table.add("LeakyRelu", [](Call& call) {
    const double alpha = call.real("alpha", 0.01);
    return activation(call, [&](const Scalar& x) { return ops::leaky_relu(x, like(x, alpha)); });
  });
  table.add("ThresholdedRelu", [](Call& call) {
    const double alpha = call.real("alpha", 1);
    return activation(
        call, [&](const Scalar& x) { return select(less(like(x, alpha), x), x, like(x, 0)); });
  });
  table.add("Elu", [](Call& call) {
    const double alpha = call.real("alpha", 1);
    return activation(call, [&](const Scalar& x) { return ops::elu(x, alpha); });
  });
  table.add("Celu", [](Call& call) {
    const double alpha = call.real("alpha", 1);
    return activation(call, [&](const Scalar& x) {
      const Scalar below = like(x, alpha) * unary(ScalarOp::Expm1, x / like(x, alpha));
      return select(less(x, like(x, 0)), below, x);
    });
  });
  table.add("Selu", [](Call& call) {
    const double alpha = call.real("alpha", 1.67326319217681884765625);
    const double gamma = call.real("gamma", 1.05070102214813232421875);
    return activation(call, [&](const Scalar& x) { return ops::selu(x, alpha, gamma); });
  });
  table.add("HardSigmoid", [](Call& call) {
    const double alpha = call.real("alpha", 0.2);
    const double beta = call.real("beta", 0.5);
    return activation(call, [&](const Scalar& x) { return ops::hard_sigmoid(x, alpha, beta); });
  });
  table.add("Swish", [](Call& call) {
    const double alpha = call.real("alpha", 1);
    return activation(call, [&](const Scalar& x) { return x * ops::sigmoid(like(x, alpha) * x); });
  });
}

}  // namespace

void add_elementwise_operators(OperatorTable& table) {
  add_arithmetic(table);
  add_logic(table);
  add_activations(table);
  table.add("Identity", [](Call& call) { return Items{call.item(0)}; });
}

}  // namespace insitu::onnx
