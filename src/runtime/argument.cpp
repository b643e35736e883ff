#include "runtime/argument.h"

#include <algorithm>

#include "support/arithmetic.h"

namespace insitu {

bool Argument::is_native() const {
  int64_t stride = size_of(dtype);
  if (swapped || (reinterpret_cast<uintptr_t>(data) & (stride - 1)) != 0) return false;
  for (size_t i = strides.size(); i-- > 0;) {
    if (shape[i] != 1 && strides[i] != stride) return false;
    stride = checked_multiply(stride, shape[i]);
  }
  return true;
}

Tensor Argument::to_tensor() const {
  Tensor borrowed = Tensor::over(dtype, {shape.begin(), shape.end()}, data);
  if (!strides.empty()) borrowed.strides.assign(strides.begin(), strides.end());
  Tensor copy = borrowed.clone();
  if (swapped) {
    const int64_t width = size_of(dtype);
    const std::byte* end = copy.data + copy.byte_count();
    for (std::byte* at = copy.data; at != end; at += width) std::reverse(at, at + width);
  }
  return copy;
}

std::span<const std::byte> Argument::footprint() const {
  int64_t low = 0;
  int64_t high = size_of(dtype);
  for (size_t i = shape.size(); i-- > 0;) {
    if (shape[i] == 0) return {};
    const int64_t reach = checked_multiply(strides.empty() ? high : strides[i], shape[i] - 1);
    int64_t& end = reach < 0 ? low : high;
    end = checked_add(end, reach);
  }
  return {data + low, data + high};
}

bool overlap(std::span<const std::byte> a, std::span<const std::byte> b) {
  return !a.empty() && !b.empty() && a.data() < b.data() + b.size() &&
         b.data() < a.data() + a.size();
}

void check_argument(const Program::Port& input, const Argument& argument) {
  if (argument.dtype != input.dtype) {
    fail(ErrorCode::InvalidArgument, "input '{}' is {}, but the model takes {}", input.name,
         to_string(argument.dtype), to_string(input.dtype));
  }
  const auto fits = [](int64_t extent, const Program::Dimension& dimension) {
    return extent >= 0 && (dimension.extent < 0 || dimension.extent == extent);
  };
  if (!std::equal(argument.shape.begin(), argument.shape.end(), input.shape.begin(),
                  input.shape.end(), fits)) {
    fail(ErrorCode::InvalidArgument,
         "input '{}' has the wrong shape: it is {}, but the model takes {}", input.name,
         type_text(argument.dtype, argument.shape), type_text(input));
  }
}

std::vector<Argument> in_order(const std::vector<Program::Port>& inputs,
                               std::span<const Argument> arguments) {
  std::vector<const Argument*> found(inputs.size());
  for (const Argument& argument : arguments) {
    found[find_port(inputs, argument.name, "input")] = &argument;
  }
  std::vector<Argument> ordered;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (found[i] == nullptr) fail_missing(inputs[i]);
    check_argument(inputs[i], *found[i]);
    ordered.push_back(*found[i]);
  }
  return ordered;
}

void fail_missing(const Program::Port& input) {
  fail(ErrorCode::MissingInput, "input '{}' is missing; the model takes it as {}", input.name,
       type_text(input));
}

}  // namespace insitu
