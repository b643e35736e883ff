#include "cli/elements.h"

#include <fmt/core.h>

#include <cmath>
#include <cstring>

namespace insitu::cli {
namespace {

/// Holds every element of every type exactly.
using Exact = long double;

Exact load_element(const std::byte* at, DType dtype) {
  uint64_t bits = 0;
  std::memcpy(&bits, at, size_of(dtype));
  if (is_float(dtype)) return decode_float(bits, dtype);
  if (dtype == DType::Bool) return bits != 0 ? 1 : 0;
  if (!is_signed_integer(dtype)) return bits;
  const int64_t spare = 64 - 8 * size_of(dtype);
  return static_cast<int64_t>(bits << spare) >> spare;
}

/// Stores something near `value`, or for an integer type something else if it is out of range.
void store_element(std::byte* at, DType dtype, Exact value) {
  uint64_t bits = 0;
  if (is_float(dtype)) {
    bits = encode_float(static_cast<double>(value), dtype);
  } else if (value >= 0 && value <= UINT64_MAX) {
    bits = static_cast<uint64_t>(value);
  } else if (value < 0 && value >= INT64_MIN) {
    bits = static_cast<int64_t>(value);
  }
  std::memcpy(at, &bits, size_of(dtype));
}

std::string format_element(const std::byte* at, DType dtype) {
  const Exact value = load_element(at, dtype);
  if (dtype == DType::Bool) return value != 0 ? "true" : "false";
  if (dtype == DType::F64) return fmt::format("{}", static_cast<double>(value));
  if (is_float(dtype)) return fmt::format("{}", static_cast<float>(value));
  return value < 0 ? std::to_string(static_cast<int64_t>(value))
                   : std::to_string(static_cast<uint64_t>(value));
}

void append_elements(std::string& text, const Tensor& tensor, const std::byte* at, size_t axis) {
  if (axis == tensor.shape.size()) {
    text += format_element(at, tensor.dtype);
    return;
  }
  constexpr int64_t kMostShownWhole = 1000;
  constexpr int64_t kEdge = 3;
  const int64_t extent = tensor.shape[axis];
  const bool cut = extent > 2 * kEdge && tensor.element_count() > kMostShownWhole;
  const std::string separator =
      axis + 1 == tensor.shape.size() ? ", " : ",\n" + std::string(axis + 1, ' ');
  text += '[';
  for (int64_t i = 0; i < extent; ++i) {
    if (i > 0) text += separator;
    if (cut && i == kEdge) {
      text += "..." + separator;
      i = extent - kEdge;
    }
    append_elements(text, tensor, at + i * tensor.strides[axis], axis + 1);
  }
  text += ']';
}

}  // namespace

std::optional<Tensor> convert(const Tensor& tensor, DType dtype) {
  Tensor converted = Tensor::allocate(dtype, tensor.shape);
  const bool may_round = is_float(tensor.dtype) && is_float(dtype);
  for (int64_t i = 0, count = tensor.element_count(); i < count; ++i) {
    const Exact value = load_element(tensor.data + i * size_of(tensor.dtype), tensor.dtype);
    std::byte* at = converted.data + i * size_of(dtype);
    store_element(at, dtype, value);
    const Exact stored = load_element(at, dtype);
    if (may_round ? std::isfinite(stored) != std::isfinite(value) : stored != value) {
      return std::nullopt;
    }
  }
  return converted;
}

Tensor random_tensor(DType dtype, std::vector<int64_t> shape, std::mt19937_64& generator) {
  Tensor tensor = Tensor::allocate(dtype, std::move(shape));
  std::normal_distribution<double> normal;
  for (int64_t i = 0, count = tensor.element_count(); i < count; ++i) {
    store_element(tensor.data + i * size_of(dtype), dtype,
                  is_float(dtype) ? normal(generator) : static_cast<double>(generator() % 2));
  }
  return tensor;
}

std::string format_elements(const Tensor& tensor) {
  if (tensor.element_count() == 0) return "[]";
  std::string text;
  append_elements(text, tensor, tensor.data, 0);
  return text;
}

}  // namespace insitu::cli
