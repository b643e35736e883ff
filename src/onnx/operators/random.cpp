#include "ops/random.h"

#include "onnx/table.h"
#include "onnx/values.h"
#include "ops/creation.h"
#include "ops/elementwise.h"
#include "ops/formulas.h"

namespace insitu::onnx {
namespace {

ValueId key_for(Call& call, std::optional<uint64_t> seed) {
  return ops::random_key(call.builder(), {call.surroundings().path(), seed});
}

/// Every operator but Dropout has a float for its seed.
ValueId key_for(Call& call) {
  if (!call.has("seed")) return key_for(call, std::nullopt);
  return key_for(call, encode_float(call.real("seed"), DType::F32));
}

TensorType random_type(Call& call, bool like_input) {
  TensorType type = like_input ? call.builder().type(call.input(0))
                               : TensorType{DType::F32, to_indices(call.integers("shape"))};
  type.dtype = call.dtype("dtype", type.dtype);
  if (!is_float(type.dtype)) call.fail("it cannot give {}", to_string(type.dtype));
  for (const Index& size : type.shape) {
    call.builder().require_at_most(0, size, "a dimension must not be negative");
  }
  return type;
}

template <bool like_input>
ValueId import_random_uniform(Call& call) {
  const TensorType type = random_type(call, like_input);
  return ops::random_uniform(call.builder(), key_for(call), type, call.real("low", 0),
                             call.real("high", 1));
}

template <bool like_input>
ValueId import_random_normal(Call& call) {
  const TensorType type = random_type(call, like_input);
  return ops::random_normal(call.builder(), key_for(call), type, call.real("mean", 0),
                            call.real("scale", 1));
}

ValueId import_bernoulli(Call& call) {
  Builder& builder = call.builder();
  const ValueId chances = call.float_input(0);
  const ValueId outcomes = ops::bernoulli(builder, key_for(call), builder.shape(chances),
                                          [&](const Indices& i) { return builder.at(chances, i); });
  return ops::cast(builder, outcomes, call.dtype("dtype", builder.dtype(chances)));
}

ValueId import_multinomial(Call& call) {
  const ValueId logits = call.float_input(0, 2);
  const DType dtype = call.dtype("dtype", DType::I32);
  if (dtype != DType::I32 && dtype != DType::I64) call.fail("it cannot give {}", to_string(dtype));
  const ValueId classes =
      ops::multinomial(call.builder(), key_for(call), logits, call.positive("sample_size", 1));
  return ops::cast(call.builder(), classes, dtype);
}

Items drop_at_random(Call& call) {
  Builder& builder = call.builder();
  const ValueId x = call.float_input(0);
  const Scalar ratio = call.has_input(1) ? ops::widen(call.scalar(1)) : number(DType::F32, 0.5);
  const Scalar chance = ops::like(ratio, 1) - ratio;
  const auto seed = call.has("seed") ? std::optional<uint64_t>(call.integer("seed")) : std::nullopt;
  const ValueId kept = ops::bernoulli(builder, key_for(call, seed), builder.shape(x),
                                      [&](const Indices& /*any*/) { return Scalar(chance); });
  const ValueId y = builder.compute(builder.shape(x), [&](const Indices& i) {
    const Scalar element = ops::widen(builder.at(x, i));
    const Scalar scale = cast(element.dtype(), ops::like(chance, 1) / chance);
    return cast(builder.dtype(x),
                element * select(builder.at(kept, i), scale, ops::like(scale, 0)));
  });
  return {y, kept};
}

Items import_dropout(Call& call) {
  Builder& builder = call.builder();
  const ValueId x = call.input(0);
  if (call.opset() < 12) {
    call.ignore("ratio");
  } else {
    if (call.has_input(2) && known_integer(call, call.input(2), "mode") != 0) {
      return drop_at_random(call);
    }
    call.ignore("seed");
    call.optional_input(1);
  }
  if (!call.wants_output(1)) return {x};
  const DType mask = call.opset() < 10 ? builder.dtype(x) : DType::Bool;
  return {x, ops::full(builder, builder.shape(x), integer(mask, 1))};
}

}  // namespace

void add_random_operators(OperatorTable& table) {
  table.add("RandomUniform", import_random_uniform<false>);
  table.add("RandomUniformLike", import_random_uniform<true>);
  table.add("RandomNormal", import_random_normal<false>);
  table.add("RandomNormalLike", import_random_normal<true>);
  table.add("Bernoulli", import_bernoulli);
  table.add("Multinomial", import_multinomial).limits = "Reads every class for each sample.";
  table.add("Dropout", import_dropout).oldest_opset = 7;
}

}  // namespace insitu::onnx
