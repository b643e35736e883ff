#pragma once

#include <optional>
#include <vector>

#include "bytes/byte_set.h"
#include "graph/graph.h"
#include "tvm/moves.h"

namespace insitu::tvm {

/// One place where a value's elements may be: at offset + dot(indices, strides) bytes into the
/// storage that `owner` would have if it were no view.
struct Home {
  ValueId owner;
  Index offset;
  Indices strides;
  bool is_exact = true;     ///< If not, the elements may be anywhere in that storage.
  bool may_repeat = false;  ///< For a home that is not exact: two of them may share bytes.

  bool operator==(const Home&) const = default;
};

/// Each copy may or may not become a view, so a value may have several.
using Homes = std::vector<Home>;

Home own_home(const Graph& graph, ValueId value);

/// Where the result of a kernel or a builtin may be, given where each earlier value may be.
Homes homes_of_result(const Graph& graph, const Node& node, const std::vector<Move>& moves,
                      const IdVector<ValueId, Homes>& known);

/// The first byte that a load reads from a source of this type, if that is known.
std::optional<Index> position_in(const Home& home, const TensorType& source, const Scalar& load);

/// The bytes of `width` at `position`; if they are not plain, all those of the tensor; if those
/// are not known, all those of the storage.
ByteSet bytes_touched(const Graph& graph, const Home& home, const TensorType& type,
                      const std::optional<Index>& position = {}, int64_t width = 0);

}  // namespace insitu::tvm
