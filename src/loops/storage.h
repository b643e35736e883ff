#pragma once

#include "loops/frame.h"
#include "plan/plan.h"

namespace insitu::loops {

/// Finds the plan's storages and values while a call runs.
class StorageMap {
 public:
  /// Writes the code that places the arena's storages for the sizes of this call.
  StorageMap(const Plan& plan, Frame& frame);

  Register arena_bytes() const { return arena_bytes_; }
  /// Whether `size` is known only once the call is under way.
  bool depends_on_data(const Index& size) const;
  /// Allocates an output if that is left to the call and not yet done. Returns whether it did.
  bool allocate_output(StorageId id);
  /// Places and allocates the storages that waited for this size. Returns whether there are any.
  bool allocate_late_arena(const Index& size);
  size_t allocation_slots() const { return next_slot_; }

  Register address(StorageId id);
  Register address(ValueId value);

 private:
  struct LateArena {
    std::vector<StorageId> storages;
    Register start;
  };

  /// Gives each storage its offset, and returns the bytes that they take together.
  Register stack(const std::vector<StorageId>& storages);
  Register call_allocate(size_t slot, Register bytes);
  /// The count, or where it would overflow one that no allocation can satisfy.
  Register capped(const Index& bytes);
  /// In float64, which does not wrap.
  Register approximate(const Index& size);

  const Plan& plan_;
  Frame& frame_;
  Writer& writer_;
  Register arena_bytes_;
  /// A storage's offset in its arena, or an allocated output's address.
  IdVector<StorageId, Register> places_;
  std::map<Index, LateArena> late_arenas_;
  size_t next_slot_;
};

}  // namespace insitu::loops
