#pragma once

#include <optional>

#include "memory/arrangement.h"

namespace insitu::memory {

// Each link leads from a step's result to an operand, as they lie now. They are only proposals:
// Arrangement::move decides what is safe.

/// Each point's write, and its read of the operand.
std::optional<Link> link_points(const Arrangement& arrangement, const Step& step,
                                const Access& read);

/// That link, continued over the whole result, of which the step may write only a part.
std::optional<Link> link_whole_result(const Arrangement& arrangement, const Step& step,
                                      const Access& read);

/// For a read in a local stage: each row of the result and the row of the operand that is tied to
/// it, as wide as the former, or as the latter.
std::optional<Link> link_rows(const Arrangement& arrangement, const Step& step, const Access& read,
                              bool operand_width);

/// Each element of the result and the same one of an operand of its shape.
std::optional<Link> link_alike(const Arrangement& arrangement, ValueId result, ValueId operand);

}  // namespace insitu::memory
