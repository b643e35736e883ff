#pragma once

#include "graph/builder.h"

namespace insitu::ops {

/// Of each square matrix in the last two dimensions, by elimination with partial pivoting.
ValueId determinant(Builder& builder, ValueId x);

}  // namespace insitu::ops
