#pragma once

#include <optional>
#include <vector>

#include "bytes/byte_set.h"
#include "graph/graph.h"

namespace insitu::tvm {

/// One place where a value's elements may be: at offset + dot(indices, strides) bytes into the
/// storage that `owner` would have if it were no view.
struct Home {
  ValueId owner;
  Index offset;
  Indices strides;
  bool is_exact = true;  ///< If not, the elements may be anywhere in that storage.

  bool operator==(const Home&) const = default;
};

/// Each copy may or may not become a view, so a value may have several.
using Homes = std::vector<Home>;

Home own_home(const Graph& graph, ValueId value);

/// The load whose elements a kernel passes on unchanged, or null. `x * 1` is such a kernel: TVM
/// folds it to a copy and then to a view. Taking too many kernels for copies is safe.
Scalar copied_load(const Graph& graph, const Node& node);

/// Where the result of a kernel that copies `load` may be, given where its source may be.
Homes homes_of_copy(const Graph& graph, const Node& node, const Scalar& load, const Homes& source);

/// The first byte that a load reads from a source of this type, if that is known.
std::optional<Index> position_in(const Home& home, const TensorType& source, const Scalar& load);

/// The bytes of `width` at `position`; if they are not plain, all those of the tensor; if those
/// are not known, all those of the storage.
ByteSet bytes_touched(const Graph& graph, const Home& home, const TensorType& type,
                      const std::optional<Index>& position = {}, int64_t width = 0);

/// The values that TVM may fold to constants, or merge with an equal computation.
IdVector<ValueId, bool> foldable_or_mergeable(const Graph& graph);

}  // namespace insitu::tvm
