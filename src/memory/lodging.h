#pragma once

#include <map>

#include "memory/arrangement.h"

namespace insitu::memory {

/// A place in another buffer.
struct Lodging {
  StorageId host;
  Index offset;
};

/// Finds room for temporaries in outputs that are not yet written and in donated inputs that are
/// no longer read, largest first. A buffer without a lodging goes in the arena.
std::map<StorageId, Lodging> find_lodgings(const Arrangement& arrangement);

}  // namespace insitu::memory
