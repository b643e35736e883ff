#pragma once

#include <string_view>

#include "runtime/program.h"

namespace insitu {

/// Reads only a few places of a constant, so those that it finds alike must be compared whole.
struct SampleHash {
  size_t operator()(std::string_view bytes) const;
};

/// Points each constant at aligned memory of the process's pool, and lets go of its old owner.
///
/// The pool holds equal bytes once, for as long as any program uses them. So the variants of a
/// model share their weights, as do the files that an exporter cuts one model into.
void pool_constants(Program& program);

}  // namespace insitu
