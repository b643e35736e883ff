// Arithmetic, comparisons, logic and activations.

#include "ops/elementwise.h"
#include "relax/operator_table.h"

namespace insitu::relax {
namespace {

using ElementFormula = Scalar (*)(const Scalar&);
using PairFormula = Scalar (*)(const Scalar&, const Scalar&);

Scalar truth(const Scalar& x) { return cast(DType::Bool, x); }

Scalar squared(const Scalar& x) { return binary(ops::for_dtype(ScalarOp::Mul, x.dtype()), x, x); }

void add_primitives(OperatorTable& table) {
  using enum ScalarOp;
  const auto add_unary = [&](std::string_view name, ScalarOp op) {
    table.add(fmt::format("{}(x)", name),
              [op](Builder& b, const Arguments& a) { return ops::unary(b, op, a.tensor("x")); });
  };
  add_unary("negative", Neg);
  add_unary("bitwise_not", Not);
  for (const ScalarOp op : {Abs, Floor, Ceil, Round, Trunc, Sqrt, Exp,  Log,   Tanh,  Erf,  Sin,
                            Cos, Tan,   Asin, Acos,  Atan,  Sinh, Cosh, Asinh, Acosh, Atanh}) {
    add_unary(to_string(op), op);
  }
  for (const auto& [name, op] : {std::pair{"add", Add},
                                 {"subtract", Sub},
                                 {"multiply", Mul},
                                 {"divide", Div},
                                 {"mod", Rem},
                                 {"power", Pow},
                                 {"atan2", Atan2},
                                 {"maximum", Max},
                                 {"minimum", Min},
                                 {"bitwise_and", And},
                                 {"bitwise_or", Or},
                                 {"bitwise_xor", Xor},
                                 {"left_shift", ShiftLeft},
                                 {"right_shift", ShiftRight},
                                 {"equal", Equal},
                                 {"less", Less},
                                 {"less_equal", LessEqual}}) {
    table.add(fmt::format("{}(x1, x2)", name), [op = op](Builder& b, const Arguments& a) {
      return ops::binary(b, op, a.tensor("x1"), a.tensor("x2"));
    });
  }
}

void add_unary_formulas(OperatorTable& table) {
  const auto add = [&](std::string_view name, ElementFormula formula) {
    const char* operand = name.starts_with("nn.") ? "data" : "x";
    table.add(fmt::format("{}({})", name, operand), [=](Builder& b, const Arguments& a) {
      return ops::elementwise(b, a.tensor(operand), formula);
    });
  };
  add("square", squared);
  add("rsqrt", ops::rsqrt);
  add("sigmoid", ops::sigmoid);
  add("sign", ops::sign);
  add("isnan", ops::is_nan);
  add("isinf", ops::is_inf);
  add("isfinite", ops::is_finite);
  add("logical_not", [](const Scalar& x) { return cast(x.dtype(), ~truth(x)); });
  add("nn.relu", ops::relu);
  add("nn.relu6", [](const Scalar& x) { return min(ops::relu(x), ops::like(x, 6)); });
  add("nn.silu", ops::silu);
  add("nn.gelu", ops::gelu);
  add("nn.gelu_tanh", ops::gelu_tanh);
  add("nn.selu",
      [](const Scalar& x) { return ops::selu(x, 1.6732632423543772, 1.0507009873554805); });
}

void add_binary_formulas(OperatorTable& table) {
  const auto add = [&](std::string_view name, PairFormula formula) {
    table.add(fmt::format("{}(x1, x2)", name), [=](Builder& b, const Arguments& a) {
      return ops::elementwise(b, a.tensor("x1"), a.tensor("x2"), formula);
    });
  };
  add("floor_divide", ops::floor_quotient);
  add("floor_mod", ops::floor_mod);
  add("log_add_exp", ops::log_add_exp);
  add("not_equal", [](const Scalar& x, const Scalar& y) { return ~equal(x, y); });
  add("greater", [](const Scalar& x, const Scalar& y) { return less(y, x); });
  add("greater_equal", [](const Scalar& x, const Scalar& y) { return less_equal(y, x); });
  for (const ScalarOp op : {ScalarOp::And, ScalarOp::Or, ScalarOp::Xor}) {
    table.add(fmt::format("logical_{}(x1, x2)", to_string(op)),
              [op](Builder& b, const Arguments& a) {
                return ops::elementwise(b, a.tensor("x1"), a.tensor("x2"),
                                        [&](const Scalar& x, const Scalar& y) {
                                          return cast(x.dtype(), binary(op, truth(x), truth(y)));
                                        });
              });
  }
}

Object clip_elements(Builder& b, const Arguments& a) {
  return ops::elementwise(b, a.tensor("x"), [&](const Scalar& x) {
    // A whole bound beyond a narrow type saturates, where a cast would wrap it.
    const auto bound = [&](std::string_view name) {
      const Index* whole = a.object(name).as<Index>();
      const bool saturates = whole != nullptr && whole->is_constant() && x.dtype() != DType::I64;
      return saturates ? ops::like(x, a.real(name)) : a.scalar(name, x.dtype());
    };
    return max(min(x, bound("max")), bound("min"));
  });
}

Object multiply_and_add(Builder& b, const Arguments& a) {
  const ValueIds operands{a.tensor("x1"), a.tensor("x2"), a.tensor("x3")};
  ops::require_same_dtype(b, operands);
  return ops::elementwise(b, operands, [](const ops::Scalars& x) {
    const DType dtype = x[0].dtype();
    const Scalar first = ops::widen(x[0]);
    const Scalar product = binary(ops::for_dtype(ScalarOp::Mul, dtype), first, ops::widen(x[1]));
    return cast(dtype, binary(ops::for_dtype(ScalarOp::Add, dtype), product, ops::widen(x[2])));
  });
}

Object thresholded_softplus(Builder& b, const Arguments& a) {
  ops::require_float(b, a.tensor("data"));
  return ops::elementwise(b, a.tensor("data"), [&](const Scalar& element) {
    const Scalar x = ops::widen(element);
    const Scalar beta = ops::like(x, a.real("beta"));
    const Scalar scaled = x * beta;
    const Scalar is_linear = less(ops::like(x, a.real("threshold")), scaled);
    return cast(element.dtype(), select(is_linear, x, ops::softplus(scaled) / beta));
  });
}

/// An argument that has one element, or one for each position along `axis` of the data.
Scalar channel_entry(Builder& b, const Arguments& a, std::string_view name, const Indices& i) {
  const ValueId entries = a.tensor(name);
  if (b.type(entries).element_count() == 1) return b.at(entries, Indices(b.rank(entries)));
  ops::require_rank(b, entries, 1, name);
  const Index& channel = i[ops::resolve_axis(b, a.integer("axis"), i.size())];
  ops::same_size(b, b.shape(entries)[0], channel.extent(),
                 fmt::format("the length of {} and the size along the axis", name));
  return b.at(entries, {channel});
}

Object parametric_relu(Builder& b, const Arguments& a) {
  const ValueId x = a.tensor("data");
  ops::require_float(b, x);
  return b.compute(b.shape(x), [&](const Indices& i) {
    return ops::leaky_relu(b.at(x, i), channel_entry(b, a, "alpha", i));
  });
}

Object quantize_elements(Builder& b, const Arguments& a) {
  const ValueId x = a.tensor("data");
  ops::require_float(b, x);
  if (!is_integer(a.dtype("out_dtype"))) a.reject("out_dtype", "an integer type");
  return b.compute(b.shape(x), [&](const Indices& i) {
    const Scalar real = ops::widen(b.at(x, i));
    const Scalar steps =
        unary(ScalarOp::Round, real / cast(real.dtype(), channel_entry(b, a, "scale", i)));
    return cast(a.dtype("out_dtype"),
                steps + cast(real.dtype(), channel_entry(b, a, "zero_point", i)));
  });
}

Object dequantize_elements(Builder& b, const Arguments& a) {
  const ValueId x = a.tensor("data");
  const DType exact = is_float(b.dtype(x)) ? DType::F32 : DType::I32;
  return b.compute(b.shape(x), [&](const Indices& i) {
    const Scalar zero = cast(exact, channel_entry(b, a, "zero_point", i));
    const Scalar steps = cast(DType::F32, cast(exact, b.at(x, i)) - zero);
    return cast(a.dtype("out_dtype"), steps * cast(DType::F32, channel_entry(b, a, "scale", i)));
  });
}

}  // namespace

void add_elementwise_operators(OperatorTable& table) {
  add_primitives(table);
  add_unary_formulas(table);
  add_binary_formulas(table);
  table.add("where(condition, x1, x2)", [](Builder& b, const Arguments& a) {
    return ops::where(b, a.tensor("condition"), a.tensor("x1"), a.tensor("x2"));
  });
  table.add("astype(x, dtype)", [](Builder& b, const Arguments& a) {
    return ops::cast(b, a.tensor("x"), a.dtype("dtype"));
  });
  table.add("wrap_param(data, dtype='float32')", [](Builder& b, const Arguments& a) {
    return ops::cast(b, a.tensor("data"), a.dtype("dtype"));
  });
  table.add("nn.leakyrelu(data, alpha=0.01)", [](Builder& b, const Arguments& a) {
    ops::require_float(b, a.tensor("data"));
    return ops::elementwise(b, a.tensor("data"), [&](const Scalar& x) {
      return ops::leaky_relu(x, number(ops::working_type(x.dtype()), a.real("alpha")));
    });
  });
  table.add("clip(x, min, max)", clip_elements);
  table.add("ewise_fma(x1, x2, x3)", multiply_and_add);
  table.add("nn.softplus(data, beta=1.0, threshold=20.0)", thresholded_softplus);
  table.add("nn.prelu(data, alpha, axis=1)", parametric_relu);
  table.add("quantize(data, scale, zero_point, axis=-1, out_dtype='int8')", quantize_elements);
  table.add("dequantize(data, scale, zero_point, axis=-1, out_dtype='float32')",
            dequantize_elements);
}

}  // namespace insitu::relax
