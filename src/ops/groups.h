#pragma once

#include "ops/convolution.h"

/// What plain and transposed convolutions share.
namespace insitu::ops {

/// Checks what both ask of their operands, and gives the result's dtype.
DType check_convolution(const Builder& builder, ValueId x, ValueId weight,
                        const Convolution& options);

struct Groups {
  int64_t count = 1;
  Index inputs;  ///< The channels of each group.
  Index outputs;

  /// The data's channel that is the `input`th of the group of this output channel.
  Index channel(const Index& output, const Index& input) const {
    return count == 1 ? input : floor_div(output, outputs) * inputs + input;
  }
};

/// Requires that the channels divide evenly.
Index per_group(Builder& builder, const Index& channels, int64_t groups);

}  // namespace insitu::ops
