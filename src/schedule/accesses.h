#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "schedule/schedule.h"

namespace insitu {

/// The position of a load's element in its source, counted in elements.
using Addresser = std::function<Index(Source, const Indices&)>;

/// A load or the store of a leaf.
struct LeafAccess {
  Index position;
  int64_t bytes = 0;     ///< Of an element, or of a word of a dot product's fields.
  bool reduced = false;  ///< It is inside a reduction.
  std::optional<size_t> operand;
  bool guarded = false;
  double share = 1;       ///< Of the reduction's steps that make it.
  double operations = 0;  ///< Those that unpack or convert a factor, once for each load.
};

/// What a leaf does at each of its points, whichever way its loops run. Operations are counted in
/// slots on the vector ports.
struct LeafWork {
  Piece piece;                       ///< Without its fallbacks.
  std::vector<LeafAccess> accesses;  ///< The store is the first.
  Scalar reduction;                  ///< The deepest, if there is any.
  /// The sum of products that the reduction is, or that each of its steps holds as a *block*.
  Scalar product;
  Encoding encoding;  ///< Of that sum, or else the default.
  /// How many times the innermost reduction's body runs, with a dot product as one step.
  double depth = 0;
  double inner_operations = 0;  ///< For each of those steps.
  double outer_operations = 0;
  bool has_function = false;  ///< Such as exp.

  bool has_blocks() const { return product && product.get() != reduction.get(); }
  /// Whether the product's shared factor is a choice of formulas, which unrolled points share.
  bool mixes_weights() const {
    return product && product->encoding && shared_factor(product)->op == ScalarOp::Select;
  }
  /// The bytes of its tensor that the leaf reads or writes through an access.
  static int64_t reach(const LeafAccess& access, const Estimator& estimate);
};

/// `destination` is the position that is written.
LeafWork measure_leaf(Piece piece, const Index& destination, const Addresser& address,
                      const Target& target, const Estimator& estimate);

/// A formula of more operations than this is not worth unrolling, nor an axis that is longer.
constexpr double kMostUnrolledOperations = 12;
constexpr int64_t kMostUnrolledExtent = 8;

/// Short axes that choose between formulas. Written out, each point keeps only its own formula.
std::vector<size_t> selector_axes(const Piece& piece);

}  // namespace insitu
