#pragma once

#include <span>
#include <string_view>

#include "graph/graph.h"
#include "graph/import_options.h"

namespace insitu {

/// Builds a graph by replaying a tape: a record of calls to the Builder and to the operators, which
/// insitu/torch/_tape.py writes. So a reader may be written in Python, and what it read can be
/// hashed, pickled and compiled again without it.
///
///   input 'x 'float32 [ 4 ]     Each line is a call, and %n is the result of line n, from zero.
///   softmax %0 [ -1 ]           'text has percent escapes, #n is the float64 with the bits n,
///   output 'y %1                and _ is nothing.
///
/// Its loads are taken to be within their tensors, so a tape is trusted as native code is.
Graph import_tape(std::string_view text, std::span<const Tensor> constants,
                  const ImportOptions& options);

}  // namespace insitu
