#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "index/index.h"
#include "runtime/dtype.h"

namespace insitu {

/// What the interpreter and generated code both compute. No operation traps or is undefined.
///
/// Integers wrap. Float arithmetic rounds to its dtype, except that generated code may fuse a
/// multiply with an add and may reorder a sum.
enum class ScalarOp : uint8_t {
  Constant,    ///< `bits`.
  IndexValue,  ///< indices[0], as an int64.
  Load,        ///< The element of `source` at `indices`, which must be within its shape.
  LoadBytes,   ///< The `dtype` that starts at byte indices[0] of the row-major form of `source`.
  /// args[1], with the axis indices[0] bound to the int64 args[0]. A position outside the axis's
  /// extent makes the call fail. This is the only way for data to become an index.
  Lookup,
  /// `reducer` (Add, Mul, Min or Max) of args[0] over the axes `indices`. Over no elements it is
  /// the identity: 0, 1, or the type's highest or lowest value (infinite for floats).
  Reduce,
  Select,  ///< args[0] ? args[1] : args[2]. Both sides may be evaluated.
  Guard,   ///< As Select, but only the chosen side is evaluated, so the other may be out of range.
  /// Float to integer truncates and saturates, and NaN gives 0. To bool is `!= 0`.
  Cast,
  Bitcast,  ///< Between types of one width, neither of them bool.

  // One argument. From Floor on, floats only.
  Neg,
  Abs,
  Not,  ///< Logical for bool, bitwise for integers.
  Floor,
  Ceil,
  Round,  ///< Ties to even.
  Trunc,
  Sqrt,
  Exp,
  /// As Exp, but a float32 result under 2^-126 may be 0 and one over 2^127 may be infinite, which
  /// is all the same to a sigmoid or a softmax.
  RoughExp,
  Expm1,
  Log,
  Log1p,
  Log2,  ///< Log2 and Log10 are whole numbers at the whole powers of their bases.
  Log10,
  Tanh,
  Erf,
  Sin,
  Cos,
  Tan,
  Asin,
  Acos,
  Atan,
  Sinh,
  Cosh,
  Asinh,
  Acosh,
  Atanh,

  // Two arguments of one dtype. Bool has only Min, Max, And, Or, Xor and the comparisons.
  Add,
  Sub,
  Mul,
  Div,  ///< Integers truncate; x / 0 is 0.
  Rem,  ///< Has the dividend's sign, as C's % and fmod; an integer x % 0 is 0.
  Min,  ///< Min and Max give NaN if either argument is NaN.
  Max,
  Pow,    ///< For integers, a negative power is 0 unless the base is 1 or -1.
  Atan2,  ///< Floats only.
  And,
  Or,
  Xor,
  ShiftLeft,   ///< An amount outside [0, bits) shifts every bit out.
  ShiftRight,  ///< Arithmetic for signed types.
  Equal,       ///< Comparisons give bool, and false for NaN.
  Less,
  LessEqual,
};

const char* to_string(ScalarOp op);

/// The tensor that a load reads.
struct Source {
  enum class Kind : uint8_t {
    Operand,
    Local,   ///< An earlier stage of the kernel.
    Result,  ///< What the kernel has written so far. See Piece.
  };
  Kind kind = Kind::Operand;
  int32_t number = 0;

  static Source operand(size_t number) { return {Kind::Operand, static_cast<int32_t>(number)}; }
  static Source local(size_t number) { return {Kind::Local, static_cast<int32_t>(number)}; }
  static Source result() { return {Kind::Result, 0}; }
  auto operator<=>(const Source&) const = default;
};

struct Encoding;
struct ScalarNode;

/// An immutable expression for one element. Nodes are shared, so walk it with `visit` or
/// `rewrite`, which meet each node once.
class Scalar {
 public:
  Scalar() = default;
  /// Checks the types, and folds what is evident.
  explicit Scalar(ScalarNode node);

  const ScalarNode* operator->() const { return node_.get(); }
  const ScalarNode& operator*() const { return *node_; }
  const ScalarNode* get() const { return node_.get(); }
  explicit operator bool() const { return node_ != nullptr; }
  DType dtype() const;

 private:
  std::shared_ptr<const ScalarNode> node_;
};

struct ScalarNode {
  ScalarOp op = ScalarOp::Constant;
  DType dtype = DType::F32;
  std::vector<Scalar> args;
  Indices indices;
  uint64_t bits = 0;  ///< A constant's bytes, zero-extended.
  Source source;
  ScalarOp reducer = ScalarOp::Add;
  /// Of a Guard: args[2] is seldom chosen. Code is planned for args[1], and may evaluate it
  /// anywhere.
  bool is_fallback = false;
  /// Of a Reduce that adds up products, once the passes have chosen one. See kernel/contraction.h.
  std::shared_ptr<const Encoding> encoding;

  bool is_product() const { return op == ScalarOp::Mul; }
  bool is_load() const { return op == ScalarOp::Load || op == ScalarOp::LoadBytes; }
};

inline DType Scalar::dtype() const { return node_->dtype; }

Scalar constant_bits(DType dtype, uint64_t bits);
/// `value`, converted to any dtype.
Scalar number(DType dtype, double value);
Scalar integer(DType dtype, int64_t value);
/// What Reduce gives over no elements: `identity(Max, t)` is the lowest value of t.
Scalar identity(ScalarOp reducer, DType dtype);
Scalar index_value(const Index& index);
Scalar load(Source source, DType dtype, Indices indices);
Scalar load_bytes(Source source, DType dtype, const Index& first_byte);
/// `body(i)`, where i is the integer `position`, which must turn out to be in [0, extent).
Scalar lookup(const Scalar& position, const Index& extent,
              const std::function<Scalar(const Index&)>& body);
/// Reduces `body(axes)` over new axes of these extents. Half-width floats accumulate in float32.
Scalar reduce(ScalarOp reducer, const Indices& extents,
              const std::function<Scalar(const Indices&)>& body);
Scalar select(const Scalar& condition, const Scalar& if_true, const Scalar& if_false);
Scalar guard(const Scalar& condition, const Scalar& if_true, const Scalar& if_false);
/// A guard between a fast way that suits ordinary data, and a slow one that is right for any.
Scalar with_fallback(const Scalar& is_ordinary, const Scalar& fast, const Scalar& slow);
/// `body` as it is for ordinary data, with no fallback.
Scalar usual_path(const Scalar& body);
Scalar cast(DType dtype, const Scalar& a);
Scalar bitcast(DType dtype, const Scalar& a);
Scalar unary(ScalarOp op, const Scalar& a);
Scalar binary(ScalarOp op, const Scalar& a, const Scalar& b);
/// Whether low <= index < high.
Scalar in_range(const Index& index, const Index& low, const Index& high);

inline Scalar operator-(const Scalar& a) { return unary(ScalarOp::Neg, a); }
inline Scalar operator~(const Scalar& a) { return unary(ScalarOp::Not, a); }
inline Scalar operator+(const Scalar& a, const Scalar& b) { return binary(ScalarOp::Add, a, b); }
inline Scalar operator-(const Scalar& a, const Scalar& b) { return binary(ScalarOp::Sub, a, b); }
inline Scalar operator*(const Scalar& a, const Scalar& b) { return binary(ScalarOp::Mul, a, b); }
inline Scalar operator/(const Scalar& a, const Scalar& b) { return binary(ScalarOp::Div, a, b); }
inline Scalar operator&(const Scalar& a, const Scalar& b) { return binary(ScalarOp::And, a, b); }
inline Scalar operator|(const Scalar& a, const Scalar& b) { return binary(ScalarOp::Or, a, b); }
inline Scalar min(const Scalar& a, const Scalar& b) { return binary(ScalarOp::Min, a, b); }
inline Scalar max(const Scalar& a, const Scalar& b) { return binary(ScalarOp::Max, a, b); }
inline Scalar equal(const Scalar& a, const Scalar& b) { return binary(ScalarOp::Equal, a, b); }
inline Scalar less(const Scalar& a, const Scalar& b) { return binary(ScalarOp::Less, a, b); }
inline Scalar less_equal(const Scalar& a, const Scalar& b) {
  return binary(ScalarOp::LessEqual, a, b);
}

/// Calls `visitor` on each node, arguments first.
void visit(const Scalar& root, const std::function<void(const Scalar&)>& visitor);
/// Rebuilds from the leaves up. `rewriter` gets each node with its arguments rewritten already,
/// and returns it or its replacement.
Scalar rewrite(const Scalar& root, const std::function<Scalar(const Scalar&)>& rewriter);
/// Replaces free axes and sizes. Axes that Reduce and Lookup bind are made anew.
Scalar substitute(const Scalar& root, const Indices& variables, const Indices& replacements);

/// A LoadBytes in terms of plain loads from its source, which has this dtype and shape.
Scalar expand_load_bytes(const Scalar& bytes, DType source_dtype, const Indices& source_shape);

}  // namespace insitu
