#pragma once

#include <span>

#include "driver/options.h"
#include "driver/source.h"
#include "runtime/argument.h"

namespace insitu {

/// Runs the model in the interpreter, after the passes that `options` asks for.
std::vector<std::pair<std::string, Tensor>> interpret_source(const ModelSource& source,
                                                             CompileOptions options,
                                                             std::span<const Argument> arguments);

}  // namespace insitu
