#include "runtime/dtype.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>

#include "support/error.h"

namespace insitu {
namespace {

struct DTypeFacts {
  std::string_view name;
  int64_t bytes;
};

constexpr std::array<DTypeFacts, 13> kDTypeFacts = {{
    {"bool", 1},
    {"int8", 1},
    {"int16", 2},
    {"int32", 4},
    {"int64", 8},
    {"uint8", 1},
    {"uint16", 2},
    {"uint32", 4},
    {"uint64", 8},
    {"float16", 2},
    {"bfloat16", 2},
    {"float32", 4},
    {"float64", 8},
}};

/// An IEEE format of 16 bits.
struct HalfFormat {
  int fraction_bits;

  explicit HalfFormat(DType type) : fraction_bits(type == DType::F16 ? 10 : 7) {
    ensure(type == DType::F16 || type == DType::BF16, "the type is a float");
  }
  int lowest_exponent() const { return 2 - (1 << (14 - fraction_bits)); }
  uint64_t one() const { return uint64_t{1} << fraction_bits; }
  uint64_t infinity() const { return 0x8000 - one(); }
};

uint64_t encode_half(double value, HalfFormat format) {
  const uint64_t sign = std::signbit(value) ? 0x8000 : 0;
  if (std::isnan(value)) return sign | format.infinity() | format.one() / 2;
  if (std::isinf(value)) return sign | format.infinity();
  if (value == 0) return sign;
  const int exponent = std::max(std::ilogb(value), format.lowest_exponent());
  const auto significand = static_cast<uint64_t>(
      std::nearbyint(std::ldexp(std::fabs(value), format.fraction_bits - exponent)));
  // The significand's leading one, and a carry out of rounding, add to the exponent's field.
  const auto field = static_cast<uint64_t>(exponent - format.lowest_exponent());
  return sign | std::min(field * format.one() + significand, format.infinity());
}

double decode_half(uint64_t bits, HalfFormat format) {
  const uint64_t magnitude = bits & 0x7fff;
  const auto field = static_cast<int>(magnitude / format.one());
  const uint64_t significand = magnitude % format.one() + (field > 0 ? format.one() : 0);
  double value =
      std::ldexp(static_cast<double>(significand),
                 std::max(field - 1, 0) + format.lowest_exponent() - format.fraction_bits);
  if (magnitude == format.infinity()) value = std::numeric_limits<double>::infinity();
  if (magnitude > format.infinity()) value = std::numeric_limits<double>::quiet_NaN();
  return (bits & 0x8000) != 0 ? -value : value;
}

}  // namespace

int64_t size_of(DType type) { return kDTypeFacts.at(static_cast<size_t>(type)).bytes; }

std::string_view to_string(DType type) { return kDTypeFacts.at(static_cast<size_t>(type)).name; }

std::optional<DType> dtype_named(std::string_view name) {
  for (size_t i = 0; i < kDTypeFacts.size(); ++i) {
    if (kDTypeFacts[i].name == name) return static_cast<DType>(i);
  }
  return std::nullopt;
}

uint64_t encode_float(double value, DType type) {
  if (type == DType::F64) return std::bit_cast<uint64_t>(value);
  if (type == DType::F32) return std::bit_cast<uint32_t>(static_cast<float>(value));
  return encode_half(value, HalfFormat(type));
}

double decode_float(uint64_t bits, DType type) {
  if (type == DType::F64) return std::bit_cast<double>(bits);
  if (type == DType::F32) return std::bit_cast<float>(static_cast<uint32_t>(bits));
  return decode_half(bits, HalfFormat(type));
}

}  // namespace insitu
