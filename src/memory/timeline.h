#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "memory/access.h"

namespace insitu::memory {

/// A position in the program as it is written out: one for each step and each block boundary.
using Time = int32_t;

/// Both ends are included.
struct Interval {
  Time first = 0;
  Time last = -1;

  bool empty() const { return last < first; }
  bool contains(const Interval& other) const { return first <= other.first && other.last <= last; }
  Interval hull(const Interval& other) const;
};

struct Read {
  Time time = 0;
  const Node* node = nullptr;  ///< Null for the caller.
  bool by_step = false;        ///< Only the loads of the step at `time` matter.
};

struct Life {
  Interval writing;  ///< From the start of its node until it is complete.
  Interval scope;    ///< Its block.
  std::vector<Read> reads;

  /// The times at which its bytes are in use.
  Interval span() const {
    return {writing.first, reads.empty() ? writing.last : reads.back().time};
  }
};

/// When each value is written and read. A read in a loop of a value from outside counts again at
/// the loop's end, since a later trip repeats it. Results count as reads.
class Timeline {
 public:
  /// Keeps pointers into `graph`.
  Timeline(const Graph& graph, const IdVector<ValueId, KernelPlan>& kernels,
           const SizeFacts& facts);

  Time length() const { return static_cast<Time>(steps_.size()); }
  /// Null at a block boundary or a node that writes nothing.
  const Step* step(Time time) const { return steps_[time] ? &*steps_[time] : nullptr; }
  const Life& life(ValueId value) const { return lives_[value]; }
  bool is_mentioned(ValueId value) const { return !lives_[value].writing.empty(); }

  /// The first `most` reads that can follow `time`. The other branch of an If cannot.
  std::vector<Read> reads_after(ValueId value, Time time, size_t most) const;
  /// Whether each size that `index` mentions has its value throughout `when`.
  bool is_known_during(const Index& index, const Interval& when) const;

 private:
  struct Scope {
    int parent = -1;
    Interval when;
    bool is_loop = false;
    int alternative = -1;  ///< Of a then-block: the else-block.
    const Node* node = nullptr;
  };

  Time tick(std::optional<Step> step = {});
  int walk(const Block& block, const Node* owner);
  void add_node(const Node& node);
  void add_blocks(const Node& node);
  void define(ValueId value, Interval writing);
  void read(ValueId value, const Read& read);
  void close_scope();

  const Graph& graph_;
  const IdVector<ValueId, KernelPlan>& kernels_;
  const SizeFacts& facts_;
  std::vector<std::optional<Step>> steps_;
  IdVector<ValueId, Life> lives_;
  std::vector<Scope> scopes_;
  std::vector<int> scope_at_;
  IdVector<ValueId, int> scope_of_;
  /// For each scope, the reads that fall at its end.
  std::vector<std::vector<std::pair<ValueId, const Node*>>> closing_reads_;
  std::map<std::string, std::pair<Time, int>>
      late_sizes_;  ///< When and in which scope it is bound.
  int current_ = -1;
  Time last_failure_ = -1;
};

}  // namespace insitu::memory
