#include "driver/targets.h"

#include <algorithm>

#include "driver/pipeline.h"
#include "emit/target.h"
#include "runtime/cpu_choice.h"

namespace insitu {
namespace {

/// The plan decides the order of each sum, so it must not follow the threads that the user asks
/// for. Time and memory are priced for this many, and tiles are cut finely enough for more.
constexpr int64_t kPlannedThreads = 2;

Target named_target(const CompileOptions& options, const std::string& cpu) {
  return find_target(options.triple, cpu, kPlannedThreads);
}

}  // namespace

Target target_of(const CompileOptions& options) {
  if (options.cpus.empty() || !options.cpu.empty()) return named_target(options, options.cpu);

  std::vector<Target> all;
  all.reserve(options.cpus.size());
  for (const std::string& name : options.cpus) all.push_back(named_target(options, name));
  std::vector<CpuFeatures> cpus;
  cpus.reserve(all.size());
  for (const Target& each : all) cpus.push_back({each.triple, each.cpu, each.features});
  return all[best_for_host(cpus)];
}

std::optional<Target> widest_of_family(const Target& target, const CompileOptions& options) {
  std::optional<Target> widest;
  for (const std::string& name : options.cpus) {
    Target each = named_target(options, name);
    if (each.triple == target.triple && (!widest || each.vector_bytes > widest->vector_bytes))
      widest = std::move(each);
  }
  return widest;
}

}  // namespace insitu
