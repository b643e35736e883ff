#include "ops/linear_algebra.h"

#include "ops/formulas.h"

namespace insitu::ops {
namespace {

/// An operand of a product, as a batch of matrices or as one vector.
class MatrixOperand {
 public:
  MatrixOperand(const Builder& builder, ValueId value, bool inner_is_last)
      : shape_(builder.shape(value)), inner_is_last_(inner_is_last) {
    require_min_rank(builder, value, 1, "each operand");
  }

  bool is_vector() const { return shape_.size() == 1; }
  Indices batch() const { return sublist(shape_, 0, is_vector() ? 0 : shape_.size() - 2); }
  const Index& inner() const {
    return shape_[shape_.size() - (inner_is_last_ || is_vector() ? 1 : 2)];
  }
  /// The dimension that the product keeps, which a vector lacks.
  Indices outer() const {
    return is_vector() ? Indices() : Indices{shape_[shape_.size() - (inner_is_last_ ? 2 : 1)]};
  }

  Indices indices(const Indices& batch_indices, const Indices& outer, const Indices& inner) const {
    return joined(broadcast_indices(batch(), batch_indices),
                  inner_is_last_ ? joined(outer, inner) : joined(inner, outer));
  }

 private:
  Indices shape_;
  bool inner_is_last_;
};

}  // namespace

ValueId matmul(Builder& builder, ValueId a, ValueId b, const Product& options) {
  if (!options.dtype) require_same_dtype(builder, {a, b});
  const DType dtype = options.dtype.value_or(builder.dtype(a));
  const MatrixOperand left(builder, a, !options.transpose_a);
  const MatrixOperand right(builder, b, options.transpose_b);
  const Index inner =
      same_size(builder, left.inner(), right.inner(),
                fmt::format("the inner dimensions of {} and {}", to_string(builder.shape(a)),
                            to_string(builder.shape(b))));
  const Indices batch = broadcast_shapes(builder, left.batch(), right.batch());
  const size_t rows_end = batch.size() + left.outer().size();
  return builder.compute(joined(joined(batch, left.outer()), right.outer()), [&](const Indices& i) {
    const Indices matrix = sublist(i, 0, batch.size());
    const Indices row = sublist(i, batch.size(), rows_end);
    const Indices column = sublist(i, rows_end, i.size());
    return sum_of_products(
        {inner},
        [&](const Indices& k) { return cast(dtype, builder.at(a, left.indices(matrix, row, k))); },
        [&](const Indices& k) {
          return cast(dtype, builder.at(b, right.indices(matrix, column, k)));
        });
  });
}

}  // namespace insitu::ops
