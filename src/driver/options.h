#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "graph/formats.h"
#include "graph/import_options.h"

namespace insitu {

struct FormatTrial;
struct Graph;

/// A field that can change the code belongs in the cache's key: see session/identity.cpp.
struct CompileOptions {
  ImportOptions import;
  std::vector<std::string> donate;
  /// Each input that is carried, with the output that is its next value.
  std::vector<std::pair<std::string, std::string>> carry;
  bool carry_caches = false;               ///< Also carry the pairs that the exporters' names give.
  std::string state_dtype;                 ///< Of caches. Empty keeps them as the model has them.
  std::vector<std::string> last_position;  ///< Outputs that are cut to their last position.
  std::map<std::string, int64_t> typical_dims;  ///< The sizes that tiles are chosen for.
  /// Each is sizes to fix, in a variant that is compiled beside the model.
  std::vector<std::map<std::string, int64_t>> variants;
  /// Of a call. Zero means the physical cores that the process may use. The code never depends on
  /// it.
  int64_t threads = 0;
  std::string triple;  ///< Empty means this machine's, as for `cpu`.
  std::string cpu;
  /// The CPUs of an artifact for several. `cpu` is then one of them, or is empty for the one that
  /// suits this machine best.
  std::vector<std::string> cpus;
  int opt_level = 2;
  /// The graph passes to run in place of those that `opt_level` implies.
  std::optional<std::vector<std::string>> passes;
  std::optional<int64_t> max_memory;  ///< The most bytes that the arena may take.
  bool reuse = true;
  bool winograd = true;
  /// What products with weights multiply in. It may also be "bfloat16", "int16" or "int8".
  std::string precision = "float32";
  std::string weights;    ///< "int8" or "int4" rounds the weights of matrices.
  FormatChoices formats;  ///< What a search within an error chose. See narrow/budget.h.
  std::shared_ptr<FormatTrial> trial;  ///< For that search's own compiles, which are not cached.
  bool sanitize = false;
  bool trace = false;
  bool ragged = false;  ///< Add the joined kernels that ragged batches use.
  /// Shown the graph before the first pass, with no name, and then after each pass.
  std::function<void(std::string_view pass, const Graph& graph)> on_graph;
  /// Told the name of each stage as it starts.
  std::function<void(std::string_view stage)> on_stage;
  /// Told of each kernel whose first schedule could not be proved.
  std::function<void(std::string_view note)> on_note;
  /// Told of what the user should put right, such as a cache that cannot be used.
  std::function<void(std::string_view warning)> on_warning;
};

/// Makes the options compile for this CPU as well as for any that they name already.
void add_cpu(CompileOptions& options, const std::string& name);

/// Throws Error unless `precision` and `weights` name formats that exist, and go together.
void check_number_formats(const CompileOptions& options);

}  // namespace insitu
