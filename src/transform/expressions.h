#pragma once

#include <optional>
#include <vector>

#include "kernel/contraction.h"
#include "transform/editor.h"

namespace insitu {

/// A load of an operand, and where it stands.
struct Read {
  Scalar load;
  Indices reduced;  ///< The axes of the reductions around it.
  bool conditional = false;
};
std::vector<Read> reads_in(const Scalar& body);

/// Those of `axes` that the expression uses.
Indices axes_used_by(const Scalar& body, Indices axes);
Indices concatenated(Indices a, const Indices& b);
/// A reduction of `term` over new axes, which stand for these.
Scalar reduce_over(ScalarOp reducer, const Indices& axes, const Scalar& term);
/// The reductions in the body, inner ones first.
std::vector<Scalar> reductions_in(const Scalar& body);

size_t count_nodes(const Scalar& body);
bool contains(const Scalar& body, ScalarOp op);
/// How many quotients and remainders of axes the index holds.
int count_divisions(const Index& index);
int count_divisions(const Indices& indices);
/// Whether it reads at a sum of a parallel axis and a reduced one, as a sliding window does.
bool is_windowed(const Scalar& load, const Indices& reduced);

/// Replaces each load of `value` by the expression that defines that element.
void inline_value(Kernel& reader, ValueId value, const Piece& definition);
/// Rewrites that change no result, but for a reciprocal in the argument of erf and tanh, and in the
/// quantisation of a sum of products.
Scalar simplify_node(const Scalar& node);

/// Whether it is float(codes[...]) * scales[...] of two outputs, as a narrow cache is read.
bool is_scaled_cache(const Editor& editor, const Scalar& x);

/// A sum of products of two loads, each perhaps converted: a matmul or a convolution. Narrow
/// weights may also be unpacked and scaled, by other constants.
struct Contraction {
  Scalar sum;
  /// `shared` is the one that a register tile loads as vectors and reuses: the weights, if there
  /// are any. `data` is the other.
  Scalar data;
  Scalar shared;
  /// The position among the piece's axes of the one that the lanes of `shared` should run along.
  size_t lane_axis = 0;
  Scalar blocks;  ///< Where `sum` is that of one block: the sum of the scaled blocks.

  /// What the sum keeps, or else what it would: these roles, with no panels and no dot product.
  Encoding encoding(const Piece& piece) const;
};
/// The roles are those of the sum's encoding, once it has one.
std::optional<Contraction> find_contraction(const Editor& editor, const Piece& piece);

/// `body` with one of its nodes replaced.
Scalar replace_node(const Scalar& body, const Scalar& node, const Scalar& replacement);

}  // namespace insitu
