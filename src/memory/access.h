#pragma once

#include <functional>
#include <optional>
#include <utility>
#include <vector>

#include "bytes/byte_set.h"
#include "plan/facts.h"
#include "plan/plan.h"

namespace insitu::memory {

/// One load or store of a kernel.
struct Access {
  ValueId value;
  Indices indices;  ///< With zero for each axis of extent 1.
  int64_t width = 0;
  bool by_byte = false;  ///< As ScalarOp::LoadBytes.
  bool staged = false;   ///< It is made by a local stage.
  /// Each axis of that stage that a tile computes only its own range of, with the piece's axis.
  std::vector<std::pair<Index, Index>> ties;
};

/// One piece of a kernel, or a builtin: the unit that writes.
struct Step {
  const Node* node = nullptr;
  size_t piece = 0;
  Indices axes;   ///< The piece's, but for those of extent 1.
  Indices tiled;  ///< Those that a tile may not span.
  Access write;
  std::vector<Access> reads;
  bool is_copy = false;  ///< Its one read goes unchanged to its write.
  bool is_builtin = false;
};

/// Whether a tile may hold only part of an axis of a piece.
using AxisCutter = std::function<bool(size_t piece, size_t axis)>;
std::vector<Step> steps_of_kernel(const Graph& graph, const Node& node, const AxisCutter& cuts);
Step step_of_builtin(const Graph& graph, const Node& node);

/// Where an access falls, as offset + dot(axes, strides).
struct Sweep {
  Indices axes;
  Index offset;
  Indices strides;

  /// Zero for an axis that does not move it.
  Index stride_of(const Index& axis) const;
};

/// The byte at which an access starts, if the value lay in `region`.
std::optional<Index> address_of(const Access& access, const TensorType& type, const Region& region);
std::optional<Sweep> sweep_of(const Access& access, const TensorType& type, const Region& region);

ByteSet bytes_of(const Sweep& sweep, int64_t width);
ByteSet bytes_of(const TensorType& type, const Region& region);

/// A dimension of extent 1 could have any stride. This gives it the one that row-major order would,
/// so that regions with the same addresses are equal.
Region canonical(const TensorType& type, Region region);
bool is_row_major(const TensorType& type, const Region& region);

}  // namespace insitu::memory
