#include "ops/random.h"

#include <cmath>
#include <numbers>

#include "ops/formulas.h"
#include "ops/reduction.h"

namespace insitu::ops {
namespace {

Scalar word(uint64_t bits) { return constant_bits(DType::U64, bits); }

Scalar shifted_down(const Scalar& x, uint64_t bits) {
  return binary(ScalarOp::ShiftRight, x, word(bits));
}

Scalar split_mix(Scalar x) {
  x = binary(ScalarOp::Xor, x, shifted_down(x, 30)) * word(0xBF58476D1CE4E5B9);
  x = binary(ScalarOp::Xor, x, shifted_down(x, 27)) * word(0x94D049BB133111EB);
  return binary(ScalarOp::Xor, x, shifted_down(x, 31));
}

/// The number at `position` of the sequence that starts from `key`.
Scalar draw(const Scalar& key, const Scalar& position) {
  return split_mix(key + (cast(DType::U64, position) + word(1)) * word(0x9E3779B97F4A7C15));
}

Scalar random_bits(Builder& builder, ValueId key, const Indices& indices, const Indices& shape) {
  return draw(builder.at(key, {}), index_value(linearize(indices, shape)));
}

/// As many of the low bits as the dtype holds exactly, as a number in [0, 1).
Scalar unit_fraction(const Scalar& bits, DType dtype) {
  const int digits = dtype == DType::F64 ? 53 : 24;
  const Scalar steps = bits & word((uint64_t{1} << digits) - 1);
  return cast(dtype, cast(dtype == DType::F64 ? DType::I64 : DType::I32, steps)) *
         number(dtype, std::ldexp(1.0, -digits));
}

}  // namespace

ValueId random_key(Builder& builder, const Stream& stream) {
  const ValueId state = builder.add({.op = BuiltinCall{Builtin::RandomState}},
                                    {{DType::U64, {sizeof(RandomState) / sizeof(uint64_t)}}})[0];
  const auto field = [&](int64_t offset) {
    return builder.at(state, {offset / size_of(DType::U64)});
  };
  return builder.compute({}, [&](const Indices& /*none*/) {
    Scalar key =
        stream.seed ? draw(split_mix(word(*stream.seed)), field(offsetof(RandomState, model_calls)))
                    : draw(split_mix(field(offsetof(RandomState, seed))),
                           field(offsetof(RandomState, process_calls)));
    const size_t steps = stream.path.size() - (stream.seed ? 1 : 0);
    for (size_t i = 0; i < steps; ++i) key = draw(key, index_value(stream.path[i]));
    return key;
  });
}

ValueId random_uniform(Builder& builder, ValueId key, const TensorType& type, double low,
                       double high) {
  return builder.compute(type.shape, [&](const Indices& i) {
    const Scalar unit =
        unit_fraction(random_bits(builder, key, i, type.shape), working_type(type.dtype));
    return cast(type.dtype, like(unit, low) + unit * like(unit, high - low));
  });
}

ValueId random_normal(Builder& builder, ValueId key, const TensorType& type, double mean,
                      double deviation) {
  // The Box-Muller transform. In float32 the two halves of one draw are enough for it.
  return builder.compute(type.shape, [&](const Indices& i) {
    const Scalar bits = random_bits(builder, key, i, type.shape);
    const Scalar u = unit_fraction(bits, working_type(type.dtype));
    const Scalar v = unit_fraction(
        u.dtype() == DType::F64 ? split_mix(bits) : shifted_down(bits, 32), u.dtype());
    const Scalar radius = unary(ScalarOp::Sqrt, like(u, -2) * unary(ScalarOp::Log, like(u, 1) - u));
    const Scalar standard = radius * unary(ScalarOp::Cos, like(v, 2 * std::numbers::pi) * v);
    return cast(type.dtype, like(u, mean) + like(u, deviation) * standard);
  });
}

ValueId bernoulli(Builder& builder, ValueId key, const Indices& shape,
                  const std::function<Scalar(const Indices&)>& chance) {
  return builder.compute(shape, [&](const Indices& i) {
    const Scalar limit = widen(chance(i));
    return less(unit_fraction(random_bits(builder, key, i, shape), limit.dtype()), limit);
  });
}

ValueId multinomial(Builder& builder, ValueId key, ValueId logits, const Index& count) {
  const Indices& shape = builder.shape(logits);
  const Index& classes = shape[1];
  builder.require_at_most(1, classes, "there must be a class to draw");
  const ValueId largest = reduce(builder, ScalarOp::Max, logits, {{1}});
  const ValueId weights = builder.compute(shape, [&](const Indices& i) {
    const Scalar logit = widen(builder.at(logits, i));
    return cast(DType::F64, unary(ScalarOp::Exp, logit - widen(builder.at(largest, {i[0]}))));
  });
  const ValueId totals = cumulative(builder, ScalarOp::Add, weights, {.axis = 1});
  const Indices drawn = {shape[0], count};
  const ValueId marks = builder.compute(drawn, [&](const Indices& i) {
    return unit_fraction(random_bits(builder, key, i, drawn), DType::F64) *
           builder.at(totals, {i[0], max(classes - 1, 0)});
  });
  return builder.compute(drawn, [&](const Indices& i) {
    return insitu::reduce(ScalarOp::Add, {classes}, [&](const Indices& k) {
      return cast(DType::I64, less_equal(builder.at(totals, {i[0], k[0]}), builder.at(marks, i)));
    });
  });
}

}  // namespace insitu::ops
