#pragma once

#include <map>

#include "memory/arrangement.h"

namespace insitu::memory {

/// A place in another buffer.
struct Loan {
  StorageId host;
  Index offset;
};

/// Finds room for temporaries in outputs that are not yet written and in donated inputs that are
/// no longer read, largest first. A buffer without a loan goes in the arena.
std::map<StorageId, Loan> find_loans(const Arrangement& arrangement);

/// Whether a buffer fits a lender at every size, in a way that the plan's checker can follow.
bool fits_for_loan(const Index& bytes, const Index& room);

}  // namespace insitu::memory
