#pragma once

#include <memory>
#include <optional>
#include <set>
#include <vector>

#include "memory/interval_index.h"
#include "memory/profile.h"
#include "memory/timeline.h"

namespace insitu::memory {

/// A storage in the making, with the values that share it.
struct Buffer {
  Storage storage;
  Index used_bytes;  ///< What its first value takes. `storage.bytes` may be a bound on it.
  bool is_movable = false;
  bool is_writable = false;
  int64_t weight = 0;  ///< Its typical share of the working memory.
  ValueIds members;
  Interval span;
  std::set<Time> writes;  ///< The steps that really write it.
  IntervalIndex lives;
};

/// Two walks over the same points, each of `width` bytes, that should have the same addresses.
struct Link {
  Indices extents;
  Index width;
  Region from;
  Region to;

  Link reversed() const { return {extents, width, to, from}; }
};

/// Where every value lies. It starts with a buffer for each, and is a right plan after every move.
///
/// A move puts one buffer, with all its values, inside another. Views, in-place writes and
/// placement are all moves, and a copy is erased whenever its two addresses are equal.
class Arrangement {
 public:
  struct Options {
    bool keep_rows_contiguous = false;
    int64_t threads = 1;
  };

  Arrangement(const Graph& graph, const IdVector<ValueId, KernelPlan>& kernels,
              const Options& options);

  const Graph& graph() const { return graph_; }
  const SizeFacts& facts() const { return facts_; }
  const Timeline& timeline() const { return timeline_; }
  const Profile& profile() const { return profile_; }
  const IdVector<StorageId, Buffer>& buffers() const { return buffers_; }
  const Region& region(ValueId value) const { return homes_[value].region; }
  const ByteSet& bytes(ValueId value) const { return homes_[value].bytes; }
  bool is_erased(Time time) const { return erased_[time]; }
  /// Whether others decide its place: an output, or a slot of a branch or a loop.
  bool is_slot(ValueId value) const { return homes_[value].is_slot; }

  std::optional<Sweep> sweep(const Access& access) const;
  /// The bytes that an access may touch.
  ByteSet footprint(const Access& access) const;
  /// The footprint of a step's write.
  const ByteSet& written(Time time) const;
  bool have_one_address(const Access& a, const Access& b) const;
  /// Whether `link.from` walks the whole of a buffer that can move.
  bool can_move(const Link& link) const;

  /// Moves the buffer of `link.from` so that the two walks coincide, or says what stops it.
  std::optional<Refusal> move(const Link& link);
  size_t move_count() const { return moves_.size(); }
  /// Takes back all but the first `count` moves.
  void undo(size_t count);

 private:
  struct Home {
    Region region;
    ByteSet bytes;
    bool is_slot = false;
    bool must_be_dense = false;
    bool has_heavy_user = false;
    bool is_computed = false;  ///< Some piece of it is no copy.
  };
  struct Move {
    StorageId source;
    StorageId target;
    Interval target_span;
    std::vector<Region> regions;  ///< Before the move, of the target's last members.
  };

  void add_buffer(const ValueIds& members, Storage storage, const Indices& shape);
  void add_interface_buffers();
  void add_node_buffers(const Node& node);
  void add_temporary(const ValueIds& members);
  void note_uses(const Step& step);
  void enter(ValueId value, Region region);
  void leave(ValueId value);
  void update_erasure(ValueId value);
  void set_span(StorageId buffer, Interval span);
  std::optional<Refusal> find_bad_home(ValueId value, const Region& region) const;
  bool is_allocated_in_time(StorageId source, StorageId target) const;

  const Graph& graph_;
  Options options_;
  SizeFacts facts_;
  Timeline timeline_;
  Profile profile_;
  IdVector<StorageId, Buffer> buffers_;
  IdVector<ValueId, Home> homes_;
  std::vector<bool> erased_;
  mutable std::vector<std::unique_ptr<ByteSet>> written_;  ///< Worked out when first asked.
  std::vector<Move> moves_;
  int64_t budget_ = 0;  ///< Values that large moves may still touch, which keeps planning linear.
};

/// The bytes that a size takes in the arena at typical sizes.
int64_t typical_bytes(const Graph& graph, const Index& bytes, int64_t threads = 1);

}  // namespace insitu::memory
