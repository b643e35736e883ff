#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "graph/graph.h"
#include "graph/import_options.h"

namespace insitu {

/// Reads the function `options.entry` of Relax text, which is never executed.
///
/// `text` is the bytes of a file, in UTF-8 or UTF-16, and `file` names it in messages.
/// `constants[i]` stands for the i-th constant of a printed module's `metadata`; without them, the
/// table that `script(show_meta=True)` prints is read.
Graph import_relax(std::string_view text, const std::string& file, const ImportOptions& options,
                   const std::vector<Tensor>& constants = {});

/// `mod.script()` leaves out the values of constants. Where the text still gives such a constant's
/// type, it is read as a call with no operands and this label, so that the program can be checked.
constexpr std::string_view kOmittedConstant = "metadata";

/// Throws if the graph cannot run for want of such a constant.
void require_constant_values(const Graph& graph);

}  // namespace insitu
