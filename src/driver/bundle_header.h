#pragma once

#include <string>

#include "runtime/program.h"

namespace insitu {

/// The C header of a bundle: the model's signature, and a small runtime of inline functions.
std::string bundle_header(const Program& program, const std::string& name);

}  // namespace insitu
