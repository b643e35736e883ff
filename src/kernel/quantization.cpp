#include "kernel/quantization.h"

#include "kernel/ranges.h"

namespace insitu {
namespace {

/// The code and the zero point in cast<float32>(cast<int32>(code) - zero), or nulls.
std::pair<Scalar, Scalar> code_and_zero(const Scalar& x) {
  if (x->op != ScalarOp::Cast || x.dtype() != DType::F32) return {};
  const Scalar& centred = x->args[0];
  bool has_zero = centred->op == ScalarOp::Sub;
  const Scalar& wide = has_zero ? centred->args[0] : centred;
  if (wide->op != ScalarOp::Cast || wide.dtype() != DType::I32) return {};
  return {wide->args[0], has_zero ? centred->args[1] : integer(DType::I32, 0)};
}

}  // namespace

std::optional<Quantization> as_quantization(const Scalar& x) {
  if (x->op != ScalarOp::Cast || !is_integer(x.dtype()) || size_of(x.dtype()) != 1 ||
      x->args[0].dtype() != DType::F32)
    return std::nullopt;
  const Scalar& whole = x->args[0];
  bool has_zero = whole->op == ScalarOp::Add;
  const Scalar& rounded = has_zero ? whole->args[0] : whole;
  if (rounded->op != ScalarOp::Round) return std::nullopt;
  Scalar zero = has_zero ? whole->args[1] : number(DType::F32, 0);
  auto zeros = value_range(zero);
  if (!zeros || !zeros->fits(x.dtype())) return std::nullopt;
  return Quantization{x.dtype(), rounded->args[0], zero};
}

Scalar centred_code(const Scalar& x, const Scalar& zero) {
  auto [code, own] = code_and_zero(x);
  if (!code || own->op != ScalarOp::Constant || zero->op != ScalarOp::Constant) return {};
  auto ours = value_range(own);
  auto theirs = value_range(zero);
  return ours && theirs && ours->low == theirs->low ? code : Scalar();
}

std::optional<Quantization> as_round_trip(const Scalar& x) {
  Scalar code = code_and_zero(x).first;
  auto found = code ? as_quantization(code) : std::nullopt;
  return found && centred_code(x, found->zero) ? found : std::nullopt;
}

}  // namespace insitu
