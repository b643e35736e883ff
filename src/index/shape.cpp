// Shapes, strides and positions.

#include "index/index.h"
#include "index/polynomial.h"
#include "support/error.h"

namespace insitu {

std::optional<Affine> as_affine(const Index& a, const Indices& axes) {
  Affine affine{polynomial::join_remainders(a), {}};
  for (const Index& axis : axes) {
    ensure(axis.as_atom() != nullptr, "an affine form is over variables");
    auto [stride, rest] = polynomial::factor_out(affine.offset, axis.terms()[0].atoms[0]);
    affine.strides.push_back(stride);
    affine.offset = rest;
  }
  for (const Index& axis : axes) {
    if (affine.offset.uses(axis)) return std::nullopt;
    for (const Index& stride : affine.strides) {
      if (stride.uses(axis)) return std::nullopt;
    }
  }
  return affine;
}

Index product(const Indices& factors) {
  Index result = 1;
  for (const Index& factor : factors) result = result * factor;
  return result;
}

Indices make_axes(const Indices& shape) {
  Indices axes;
  for (const Index& extent : shape) axes.push_back(Index::axis(extent));
  return axes;
}

Indices extents_of(const Indices& axes) {
  Indices extents;
  for (const Index& axis : axes) extents.push_back(axis.extent());
  return extents;
}

Indices row_major_strides(const Indices& shape) {
  Indices strides(shape.size(), 1);
  for (size_t i = shape.size(); i > 1; --i) strides[i - 2] = strides[i - 1] * shape[i - 1];
  return strides;
}

Index dot(const Indices& indices, const Indices& strides) {
  ensure(indices.size() == strides.size(), "each index has a stride");
  Index sum;
  for (size_t i = 0; i < indices.size(); ++i) sum = sum + indices[i] * strides[i];
  return polynomial::join_remainders(sum);
}

Index linearize(const Indices& indices, const Indices& shape) {
  ensure(indices.size() == shape.size(), "each dimension has an index");
  Indices strides = row_major_strides(shape);
  for (size_t i = 0; i < shape.size(); ++i) {
    if (shape[i] == 1) strides[i] = 0;
  }
  return dot(indices, strides);
}

Indices delinearize(const Index& position, const Indices& shape) {
  Indices strides = row_major_strides(shape);
  Indices indices(shape.size());
  bool outermost = true;
  for (size_t i = 0; i < shape.size(); ++i) {
    if (shape[i] == 1) continue;
    indices[i] = floor_div(position, strides[i]);
    if (!outermost) indices[i] = mod(indices[i], shape[i]);
    outermost = false;
  }
  return indices;
}

}  // namespace insitu
