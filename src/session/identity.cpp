#include "session/identity.h"

#include <cstdlib>

#include "report/description.h"
#include "runtime/host.h"
#include "session/assumptions.h"

namespace insitu {

Digest model_identity(const PinnedSource& source, const CompileOptions& options) {
  // Every field is named, so that a new one does not compile until it has been considered here.
  const auto& [import, donate, carry, carry_caches, state_dtype, last_position, typical_dims,
               variants, threads, triple, cpu, cpus, opt_level, passes, max_memory, reuse, winograd,
               precision, weights, formats, trial, sanitize, trace, ragged, on_graph, on_stage,
               on_note, on_warning] = options;
  ensure(!trial, "a trial of formats is never cached");
  Hasher hasher;
  hasher.add(build_identity(), describe_host());
  for (const char* variable : {"INSITU_PLAN_FOR", "INSITU_COSTS"}) {
    const char* setting = std::getenv(variable);
    hasher.add(setting != nullptr ? setting : "");
  }
  hasher.add(source.digest(), import.entry, donate, carry, carry_caches, state_dtype, last_position,
             typical_dims, variants, triple, cpu, cpus, opt_level, passes, max_memory, reuse,
             winograd, precision, weights, write_formats(formats), sanitize, trace, ragged);
  return hasher.finish();
}

Digest variant_identity(const Digest& model, const ImportOptions& import, const OnnxFeed& feed) {
  Hasher hasher;
  hasher.add(model, variant_key(import), feed);
  return hasher.finish();
}

}  // namespace insitu
