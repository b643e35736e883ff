#include "onnx/operators/cast.h"

#include "onnx/narrow.h"
#include "onnx/table.h"
#include "ops/elementwise.h"

namespace insitu::onnx {
namespace {

ValueId cast_to(Call& call, DType dtype) {
  // Both concern only float8.
  call.ignore("saturate");
  call.ignore("round_mode");
  const ValueId x = decoded_input(call, 0);
  if (call.builder().dtype(x) == dtype) return x;
  const ValueId result = ops::cast(call.builder(), x, dtype);
  call.surroundings().keep_rounded(result);
  return result;
}

ValueId cast_to(Call& call, const NarrowType& type) {
  const Narrowing options{
      call.flag("saturate", true),
      call.choice_of<Narrowing::Direction>("round_mode", {"up", "down", "nearest"})};
  const ValueId codes = ops::elementwise(call.builder(), decoded_input(call, 0),
                                         [&](const Scalar& x) { return encode(type, x, options); });
  return call.as_narrow(codes, &type);
}

ValueId import_cast(Call& call) {
  const NarrowType* narrow = find_narrow_type(call.integer("to"));
  return narrow != nullptr ? cast_to(call, *narrow) : cast_to(call, call.dtype("to"));
}

ValueId import_cast_like(Call& call) {
  const DType dtype = call.builder().dtype(call.input(1));
  const NarrowType* narrow = call.narrow_type(1);
  return narrow != nullptr ? cast_to(call, *narrow) : cast_to(call, dtype);
}

ValueId import_bit_cast(Call& call) {
  const ValueId data = call.input(0);
  const DType from = call.builder().dtype(data);
  const DType to = call.dtype("to");
  if (size_of(from) != size_of(to)) {
    call.fail("{} and {} differ in width", to_string(from), to_string(to));
  }
  return ops::elementwise(call.builder(), data, [&](const Scalar& x) {
    return from == DType::Bool || to == DType::Bool ? cast(to, x) : bitcast(to, x);
  });
}

}  // namespace

ValueId decoded_input(Call& call, size_t position) {
  const NarrowType* type = call.narrow_type(position);
  if (type == nullptr) return call.input(position);
  return ops::elementwise(call.builder(), call.input(position),
                          [&](const Scalar& code) { return decode(*type, code); });
}

void add_cast_operators(OperatorTable& table) {
  table.add("Cast", import_cast).limits =
      "A float becomes an integer of 8 bits or more by truncating and saturating; NaN becomes 0.";
  table.add("CastLike", import_cast_like);
  table.add("BitCast", import_bit_cast);
}

}  // namespace insitu::onnx
