#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace insitu {

/// An element type. Artifacts store these numbers, so new types go at the end.
enum class DType : uint8_t { Bool, I8, I16, I32, I64, U8, U16, U32, U64, F16, BF16, F32, F64 };

constexpr bool is_float(DType type) { return type >= DType::F16; }
constexpr bool is_signed_integer(DType type) { return type >= DType::I8 && type <= DType::I64; }
constexpr bool is_unsigned_integer(DType type) { return type >= DType::U8 && type <= DType::U64; }
constexpr bool is_integer(DType type) { return type >= DType::I8 && type <= DType::U64; }

/// Bytes in one element.
int64_t size_of(DType type);

/// NumPy's name: "bool", "int32", "bfloat16".
std::string_view to_string(DType type);
std::optional<DType> dtype_named(std::string_view name);

/// The bits of the nearest value of a float type, ties to even.
uint64_t encode_float(double value, DType type);
double decode_float(uint64_t bits, DType type);

/// Calls `function` with a zero of the unsigned type that is as wide as `dtype`.
template <typename Function>
void with_word_of(DType dtype, Function function) {
  switch (size_of(dtype)) {
    case 1:
      return function(uint8_t{});
    case 2:
      return function(uint16_t{});
    case 4:
      return function(uint32_t{});
    default:
      return function(uint64_t{});
  }
}

}  // namespace insitu
