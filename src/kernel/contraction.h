#pragma once

#include "kernel/scalar.h"

/// A contraction is a sum of products of two tensors: a matrix product or a convolution. Once the
/// passes have chosen how one is multiplied, its Reduce node keeps that choice as an Encoding.
/// Packing, scheduling, the tile checker and lowering all read it there.
namespace insitu {

/// The arithmetic of an instruction that takes several steps of a sum at once. The sum's last axis
/// counts those steps, whose operands lie side by side as the *fields* of a word:
///
///   reduce_add[k < 16, f < 4](mul(cast<int32>(x[i, 4 * k + f]), cast<int32>(w[k, j, f])))
///
/// The default is a plain multiplication, and converts to false.
struct Dot {
  DType first = DType::F32;  ///< The type of each operand's fields.
  DType second = DType::F32;
  DType sum = DType::F32;  ///< What it adds in. Sums of int16 are widened before they overflow.
  uint8_t depth = 1;       ///< The fields in a word.
  /// With one row, each lane multiplies its own two words. With more, the instruction multiplies
  /// each of that many words of one operand by each of as many of the other.
  uint8_t rows = 1;

  explicit operator bool() const { return depth > 1; }
  bool operator==(const Dot&) const = default;
  int64_t word_bytes() const { return depth * size_of(first); }
  int64_t to_bits() const;
  static Dot from_bits(int64_t bits);
};

/// Two int16 by two int16, which every CPU can multiply.
constexpr Dot kDotOfShorts{DType::I16, DType::I16, DType::I32, 2};

/// How a contraction's operands are laid out and multiplied. It never changes what the sum means.
/// `rewrite` keeps it, and `substitute` applies to `column` as it does to the loads' indices.
struct Encoding {
  /// The position among the factors of the one that a register tile loads as vectors and shares
  /// between its rows: the weights, if there are any. The other factor is the *data*.
  size_t shared = 1;
  Index column;  ///< The index that the lanes of those vectors should run along.
  /// How many neighbouring columns read the same data, in a grouped convolution; otherwise 0.
  int64_t group = 0;
  /// The shared factor is packed as p[..., column / panel, steps..., column % panel, field]. It is
  /// 0 if the columns are not cut into panels.
  int64_t panel = 0;
  Dot dot;
};

Scalar with_encoding(const Scalar& sum, const Encoding& encoding);
/// The dot product that a node's encoding names, if it has one.
inline Dot dot_of(const Scalar& node) { return node->encoding ? node->encoding->dot : Dot(); }
/// The nodes of `body` that have an encoding, inner ones first.
std::vector<Scalar> contractions_in(const Scalar& body);

/// Whether the node adds up products of two different factors.
bool is_sum_of_products(const Scalar& node);
/// Whether any node of the body does.
bool sums_products(const Scalar& body);

/// The load at the end of a factor's chain of first arguments, or null: the numbers that the rest
/// of the factor unpacks, converts or scales.
Scalar leading_load(const Scalar& factor);
/// The factors of a sum that has an encoding.
const Scalar& shared_factor(const Scalar& sum);
const Scalar& data_factor(const Scalar& sum);

/// The loads of the shared factor's numbers: one, or several that a formula mixes as it goes.
std::vector<Scalar> shared_loads(const Scalar& sum);

/// Whether any index in the expression holds the axis.
bool uses_axis(const Scalar& body, const Index& axis);
/// Those of `axes` that the shared factor does not vary along: the contraction's rows. An axis that
/// the data does not vary along is a column, any other is a batch, and the sum's own are its depth.
Indices rows_among(Indices axes, const Scalar& sum);

}  // namespace insitu
