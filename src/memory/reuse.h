#pragma once

#include "memory/arrangement.h"

namespace insitu::memory {

/// Chooses the moves: carried state, then views, in-place writes and placement.
///
///   b = copy a[j, i]      =>   b is a view of a
///   c = exp(b)            =>   c overwrites b
///   e = concat(c, d)      =>   c and d are computed inside e
///
/// Records each choice and each refusal in `decisions`. A move that is not made is always correct.
void choose_reuse(Arrangement& arrangement, IdVector<ValueId, Decision>& decisions);

}  // namespace insitu::memory
