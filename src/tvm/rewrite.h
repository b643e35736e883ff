#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "graph/graph.h"
#include "graph/import_options.h"

namespace insitu {

struct RewriteOptions {
  /// In order. "legalize" spells each operator as a call of a loop-level function, and "inplace"
  /// turns each call that may safely overwrite an argument into R.call_tir_inplace.
  std::vector<std::string> passes;
  std::vector<std::string> donated;  ///< Inputs of the entry function that may be overwritten.
};

/// Whether `rewrite_relax` knows a pass of this name.
bool is_relax_pass(std::string_view name);

/// Relax text after the passes, as a module that TVM parses. With no pass it is only reprinted.
/// The other arguments are those of `import_relax`.
std::string rewrite_relax(std::string_view text, const std::string& file,
                          const ImportOptions& import_options, const RewriteOptions& options,
                          const std::vector<Tensor>& constants = {});

/// Any graph as a legalized Relax module with the one function `main`, after the passes.
std::string print_as_relax(const Graph& graph, const RewriteOptions& options);

}  // namespace insitu
