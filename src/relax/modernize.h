#pragma once

#include "relax/syntax.h"

namespace insitu::relax {

/// Gives a module the spellings that the current TVM parses, and drops the globals it never uses.
///
///   with T.block("b"):   =>   with T.sblock("b"):
void modernize(Module& module);

}  // namespace insitu::relax
