#pragma once

#include "graph/builder.h"
#include "onnx/model.h"

/// The float8 types, and those of under 8 bits. Nothing computes in them, so they are no DTypes: a
/// tensor of one is a uint8 tensor of its bit patterns, or codes, which casts and quantisers
/// convert.
namespace insitu::onnx {

struct NarrowType {
  enum class Kind : uint8_t {
    Unsigned,
    Signed,
    Ieee,          ///< The highest exponent holds the infinities and NaN.
    NanAtTop,      ///< No infinities, and the highest magnitude is NaN.
    NanAtNegZero,  ///< No infinities, and the code of -0 is NaN.
    Finite,        ///< No infinities and no NaN.
    PowerOfTwo,    ///< An exponent alone, whose highest code is NaN.
  };
  int64_t element_type;
  const char* numpy_name;  ///< In the package ml_dtypes.
  Kind kind;
  int bits;
  int fraction_bits = 0;
  int bias = 0;

  bool is_integer() const { return kind == Kind::Unsigned || kind == Kind::Signed; }
  /// How many elements a byte of a file holds.
  int per_byte() const { return 8 / bits; }
  /// The range of an integer type.
  int64_t lowest() const { return kind == Kind::Signed ? -(1 << (bits - 1)) : 0; }
  int64_t highest() const { return lowest() + (1 << bits) - 1; }
};

/// Null unless the TensorProto.DataType is a narrow one.
const NarrowType* find_narrow_type(int64_t element_type);

/// The value of a code: a float32, an int8 or a uint8.
Scalar decode(const NarrowType& type, const Scalar& code);

struct Narrowing {
  enum class Direction : uint8_t { Up, Down, Nearest };
  /// What a float type cannot hold becomes its largest value, and not an infinity or NaN.
  bool saturate = true;
  /// For PowerOfTwo. The other types round to the nearest value, and ties to even.
  Direction direction = Direction::Up;
};
/// The code for a number of any dtype. Integer types wrap.
Scalar encode(const NarrowType& type, const Scalar& x, const Narrowing& options = {});

/// Field number `position` of `byte`, counted from the lowest bits, as an int32.
Scalar bit_field(const Scalar& byte, const Index& position, int64_t bits);

/// A stored tensor as a value. One that is packed stays so, behind a kernel that gives its codes.
ValueId stored_value(Builder& builder, const TensorProto& stored);

}  // namespace insitu::onnx
