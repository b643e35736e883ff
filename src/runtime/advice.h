#pragma once

#include "runtime/call.h"

/// The errors of a call that needs a variant which it cannot have. Each advises the least change
/// that would serve the call, so that following it refuses no other.
namespace insitu {

/// The call broke an assumption of `variant`, in an artifact whose first variant is `general`.
[[noreturn]] void refuse_for_want_of_variant(const BrokenAssumption& broken, const Program& variant,
                                             const Program& general);
/// The call gave different extents to dimensions of one name, which an ONNX model may allow.
[[noreturn]] void refuse_for_want_of_variant(const SizeConflict& conflict);

/// The call broke an assumption after its kernels had run on a donated input.
[[noreturn]] void refuse_to_start_again(const BrokenAssumption& broken);

}  // namespace insitu
