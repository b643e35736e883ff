#pragma once

#include <string>

#include "driver/options.h"
#include "loops/lower.h"
#include "runtime/program.h"
#include "target/target.h"

namespace insitu {

Program::Signature signature_of(const Graph& graph);

/// Puts all that the runtime needs to know of a plan and its code into plain data.
Program assemble_program(const Plan& plan, const Lowered& lowered, std::string code,
                         const Target& target, const CompileOptions& options);

}  // namespace insitu
