#pragma once

#include <optional>
#include <string>
#include <vector>

#include "graph/formats.h"
#include "graph/graph.h"
#include "plan/join.h"
#include "tile/program.h"

namespace insitu {

using StorageId = Id<struct StorageTag>;

/// The size that stands for the count of threads of a call.
inline Index thread_count() { return Index::own_size("#threads"); }

/// A run of bytes.
struct Storage {
  enum class Kind : uint8_t {
    Input,     ///< `number` is its position. A carried input's is its state, and its output's too.
    Output,    ///< `number` is its position.
    Constant,  ///< `number` is its position in Plan::constants.
    Arena,
    Heap,  ///< Its size has no bound, and waits for the symbol at position `number`.
  };
  Kind kind = Kind::Arena;
  size_t number = 0;
  /// An Arena's holds only Input symbols and `thread_count()`. The Heaps of one symbol form a late
  /// arena, which is allocated once that symbol has its value. An Output whose size depends on data
  /// is allocated just before the first node, or node with blocks, that has a result in it.
  Index bytes;
  /// In its arena, it starts at the highest end among these, rounded up to 64 bytes, or at zero.
  /// They have lower ids.
  std::vector<StorageId> below;
  /// It also starts at least `distance` bytes above the start of each `lower`, which has a lower
  /// id. The two meet only in a kernel that reads one and writes the other, in waves.
  struct Overlap {
    StorageId lower;
    int64_t distance = 0;
  };
  std::vector<Overlap> overlaps;
};

/// Where a value's elements are: at offset + dot(indices, strides) bytes into a storage.
struct Region {
  StorageId storage;
  Index offset;
  Indices strides;
};

/// By the kernel's result.
using Schedules = IdVector<ValueId, tile::SharedSchedule>;

/// A plain kernel's tiles as runs of consecutive numbers, each of which ends before the next
/// starts. So a wave may write over what only earlier waves read.
struct Waves {
  size_t counter = 0;  ///< The position of the slowest loop over tiles that has several steps.
  int64_t steps = 1;   ///< How many steps of that loop a wave takes. The last may take fewer.
  bool are_reversed = false;
};

/// How one kernel runs.
struct KernelPlan {
  tile::SharedSchedule schedule;
  /// For each piece: it is a copy whose elements are in place already, so it does not run.
  std::vector<bool> erased;
  std::optional<StorageId> scratch;  ///< scratch_bytes times thread_count() bytes.
  std::optional<Waves> waves;
  /// In a plan for ragged batches, each kernel has one of these.
  std::shared_ptr<const Join> join;
  JoinRefusal join_refusal = JoinRefusal::None;
};

/// A reuse that was considered and not taken.
struct Refusal {
  enum class Reuse : uint8_t {
    View,       ///< To be strides over `other`.
    Overwrite,  ///< To be written over `other`.
    Place,      ///< To be computed inside `other`.
  };
  enum class Cause : uint8_t {
    NotOwned,  ///< The bytes are a constant's, or those of an input that was not donated.
    Live,      ///< `reader` needs `witness` later.
    OwnRead,   ///< The kernel `reader` might write an element of `witness` before it reads it.
    Unknown,   ///< `witness` is an argument or a result of the unknown call `reader`.
    Repeats,   ///< Several elements would have one address.
    NoStrides,
    Slow,      ///< `witness` would lose its contiguous rows.
    Peak,      ///< More bytes would be alive at once.
    Settled,   ///< Both have their places already.
    Unproved,  ///< It could not be proved for every size.
  };
  Reuse reuse = Reuse::Overwrite;
  Cause cause = Cause::Unproved;
  ValueId other;
  ValueId witness;
  std::string reader;  ///< A node's label. Empty if it is the caller that needs the witness.
  Place place;         ///< The reader's.
};

/// Why a value lives where it does. Lowering and the checker ignore this.
struct Decision {
  ValueId view_of;
  ValueId overwrites;
  ValueId placed_in;
  ValueId overlaps;      ///< The dying operand that it is written over at an offset.
  bool borrows = false;  ///< It borrows an output before its time, or a donated input after it.
  bool added = false;    ///< The planner made this value.
  std::vector<Refusal> refusals;
};

/// A finished plan. Lowering runs the nodes in order and moves no bytes of its own, so:
///
/// - each output's region is row-major at the start of its Output storage, unless it is carried;
/// - the results of an If's blocks have the regions of the If's results;
/// - a Loop's first value, parameter, next value and result for a carried tensor have one region;
/// - a builtin's operands and result are row-major.
///
/// The planner adds copy kernels to the graph to make that so.
struct Plan {
  Graph graph;  ///< With every pure kernel, erased copies included.
  IdVector<StorageId, Storage> storages;
  IdVector<ValueId, Region> regions;      ///< A value that no node mentions has no storage.
  IdVector<ValueId, KernelPlan> kernels;  ///< By the kernel's result.
  std::vector<Tensor> constants;
  IdVector<ValueId, Decision> decisions;
  FormatChoices formats;  ///< For reports only.
};

}  // namespace insitu
