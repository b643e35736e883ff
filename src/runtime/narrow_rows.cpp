#include "runtime/narrow_rows.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "support/error.h"

namespace insitu {
namespace {

float element_of(const Tensor& floats, int64_t position) {
  if (floats.dtype == DType::F32) return reinterpret_cast<const float*>(floats.data)[position];
  return static_cast<float>(
      decode_float(reinterpret_cast<const uint16_t*>(floats.data)[position], floats.dtype));
}

Tensor to_float16(const Tensor& floats, std::string_view name) {
  Tensor halves = Tensor::allocate(DType::F16, floats.shape);
  for (int64_t i = 0, count = floats.element_count(); i < count; ++i) {
    const float value = element_of(floats, i);
    if (std::isfinite(value) && std::abs(value) >= kFloat16Overflow) {
      fail(ErrorCode::InvalidArgument,
           "the cache '{}' cannot take {}, which is too large for float16, as it could with "
           "state_dtype='int16'",
           name, value);
    }
    reinterpret_cast<uint16_t*>(halves.data)[i] = encode_float(value, DType::F16);
  }
  return halves;
}

NarrowCopies to_scaled_rows(const Tensor& floats, DType dtype, size_t row_axis,
                            std::string_view name) {
  std::vector<int64_t> shape = floats.shape;
  const int64_t length = std::exchange(shape[row_axis], 1);
  int64_t step = 1;
  for (size_t d = row_axis + 1; d < shape.size(); ++d) step *= shape[d];
  NarrowCopies rows{Tensor::allocate(dtype, floats.shape), Tensor::allocate(DType::F32, shape)};
  const float most = largest_code(dtype);
  for (int64_t row = 0, count = rows.scales.element_count(); row < count; ++row) {
    const int64_t first = row / step * step * length + row % step;
    float largest = 0;
    for (int64_t i = 0; i < length; ++i) {
      const float value = element_of(floats, first + i * step);
      if (!std::isfinite(value))
        fail(ErrorCode::InvalidArgument, "the cache '{}' cannot take {}", name, value);
      largest = std::max(largest, std::abs(value));
    }
    const float scale = reinterpret_cast<float*>(rows.scales.data)[row] = largest / most;
    for (int64_t i = 0; i < length; ++i) {
      const int64_t at = first + i * step;
      const float code =
          scale == 0 ? 0 : std::clamp(std::nearbyint(element_of(floats, at) / scale), -most, most);
      if (dtype == DType::I8) {
        reinterpret_cast<int8_t*>(rows.codes.data)[at] = static_cast<int8_t>(code);
      } else {
        reinterpret_cast<int16_t*>(rows.codes.data)[at] = static_cast<int16_t>(code);
      }
    }
  }
  return rows;
}

}  // namespace

std::vector<Argument> in_carried_form(const Program& program, const Argument& argument,
                                      NarrowCopies& copies) {
  const std::vector<Program::Port>& inputs = program.signature.inputs;
  const Program::Port& port = inputs[find_port(inputs, argument.name, "input")];
  if (!is_float(argument.dtype) || argument.dtype == DType::F64 ||
      size_of(argument.dtype) <= size_of(port.dtype) || argument.shape.size() != port.shape.size())
    return {argument};
  if (port.dtype == DType::F16) {
    copies.codes = to_float16(argument.to_tensor(), port.name);
    return {Argument::of(port.name, copies.codes)};
  }
  const auto scales = std::ranges::find(inputs, port.name + kScalesSuffix, &Program::Port::name);
  if (scales == inputs.end() || scales->carry < 0 || scales->shape.size() != port.shape.size() ||
      (port.dtype != DType::I8 && port.dtype != DType::I16))
    return {argument};
  for (size_t axis = port.shape.size(); axis-- > 0;) {
    if (scales->shape[axis].extent != 1) continue;
    copies = to_scaled_rows(argument.to_tensor(), port.dtype, axis, port.name);
    return {Argument::of(port.name, copies.codes), Argument::of(scales->name, copies.scales)};
  }
  return {argument};
}

}  // namespace insitu
