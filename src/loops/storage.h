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
  /// Allocates the storage if that is left to the call and not yet done. Returns whether it did.
  bool allocate(StorageId id);
  size_t allocation_slots() const { return next_slot_; }

  Register address(StorageId id);
  Register address(ValueId value);

 private:
  /// The count, or where it would overflow one that no allocation can satisfy.
  Register capped(const Index& bytes);
  /// In float64, which does not wrap.
  Register approximate(const Index& size);

  const Plan& plan_;
  Frame& frame_;
  Writer& writer_;
  Register arena_bytes_;
  /// An arena storage's offset, or the variable that holds an allocated one's address.
  IdVector<StorageId, Register> places_;
  size_t next_slot_;
};

}  // namespace insitu::loops
