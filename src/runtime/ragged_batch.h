#pragma once

#include <functional>
#include <span>

#include "runtime/variant_set.h"

namespace insitu {

/// One of the independent calls of a ragged batch.
struct BatchedCall {
  std::span<const Argument> arguments;
  CallOptions options;
  /// It continues the state of the call before it, and has the same sizes but for the state's
  /// length. That call's variant must be one that `extends_state`.
  bool follows = false;
  std::vector<Tensor> outputs;
  VariantSet::Variant variant;  ///< The one that ran.
};

/// The failure of one call, which has left every state of its batch as it was.
class BatchError : public Error {
 public:
  BatchError(size_t position, const Error& cause);

  size_t position;
  Error cause;
};

/// The most calls of a batch that carry tensors, since those must all be under way at once.
constexpr size_t kMostCallsWithState = 4096;

/// Tries variants for the call at a position, as it would for that call alone, until one serves.
using ChooseVariant = std::function<void(size_t position, const VariantSet::Attempt& attempt)>;

/// Makes all the calls, each with the bits that it would get alone. Throws BatchError.
void call_many(std::span<BatchedCall> calls, const ChooseVariant& choose);

}  // namespace insitu
