#pragma once

#include <optional>
#include <vector>

#include "tile/program.h"

namespace insitu {

/// The size that stands for the rows of all the calls that run a joined kernel together.
inline Index joined_rows() { return Index::own_size("#rows"); }

/// How a kernel runs once for several calls of a ragged batch, so that its weights are read once.
///
/// Each call's rows are copied end to end, `kernel` runs over all of them, and each call gets its
/// own rows of the result back. The calls' plans therefore hold as they are.
///
///   out[b, t, j] = sum(x[b, t, k] * w[k, j])   =>   out[r, j] = sum(x[r, k] * w[k, j]), r < #rows
struct Join {
  /// How an operand, a stage or the result of the call's own kernel appears in the joined one.
  struct Split {
    /// It is the same for every row, as weights are, and keeps its shape.
    bool is_shared = false;
    /// For each dimension: its index, over `rows` and sizes, if it chooses the row. The joined
    /// tensor has one dimension for the row, and then those that have no index here.
    std::vector<std::optional<Index>> row_indices;

    bool operator==(const Split&) const = default;
  };
  /// A schedule of `kernel` that suits up to so many rows. The last serves any number.
  struct Form {
    int64_t rows = 0;
    tile::SharedSchedule schedule;
  };

  /// The axes of the call's own piece that count its rows. With none, a call is one row.
  Indices rows;
  std::vector<Split> operands;
  std::vector<Split> stages;
  Split result;
  /// Each body keeps the axes of the call's own kernel, but for those that choose the row.
  Kernel kernel;
  std::vector<Form> forms;

  const Split& split_of(Source source) const {
    if (source.kind == Source::Kind::Result) return result;
    return (source.kind == Source::Kind::Operand ? operands : stages)[source.number];
  }
};

/// Why each call of a ragged batch runs a kernel for itself.
enum class JoinRefusal : uint8_t {
  None,
  NoWeights,   ///< No sum reads a constant.
  FewWeights,  ///< Copying the rows would cost more than reading the weights again.
  MixesRows,   ///< An element depends on other rows, on its row's position, or on a size.
  LooksUp,     ///< It takes indices from data, and a bad one must fail only its own call.
  NotPlain,    ///< It has several pieces, or an order.
  InWaves,     ///< It writes over its operand a wave at a time.
  OtherOrder,  ///< No joined schedule was found that adds in the order of the call's own.
};

}  // namespace insitu
