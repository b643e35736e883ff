#pragma once

#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "graph/graph.h"
#include "relax/syntax.h"

namespace insitu::relax {

struct Object;
using Objects = std::vector<Object>;

/// A tuple, a list or a shape.
struct Tuple {
  std::shared_ptr<const Objects> items;
  bool is_shape = false;
  size_t weight = 1;  ///< Its objects at every depth, itself included.
  size_t depth = 1;
};

/// A lambda, applied to an index for each of its parameters.
struct IndexMap {
  std::function<Indices(const Indices&)> apply;
};

/// What a Relax expression stands for while it is read. The first alternative is None. A whole
/// number is an Index, and a dtype is its name.
struct Object {
  std::variant<std::monostate, bool, Index, double, std::string, ValueId, Tuple, const Function*,
               IndexMap>
      value;

  Object() = default;
  template <typename T>
    requires std::is_constructible_v<decltype(value), T>
  Object(T alternative) : value(std::move(alternative)) {}  // NOLINT(google-explicit-constructor)

  template <typename T>
  const T* as() const {
    return std::get_if<T>(&value);
  }
  bool is_none() const { return value.index() == 0; }
  /// A tuple's items, or null.
  const Objects* items() const;
};

Object tuple_of(Objects items);
Object tuple_of(const ValueIds& tensors);
Object shape_object(const Indices& shape);

/// Appends the tensors in `object`, from left to right.
void collect_tensors(const Object& object, ValueIds& found);

/// "a tensor", "a tuple of 3": for messages.
std::string describe(const Object& object);

}  // namespace insitu::relax
