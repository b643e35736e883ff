#include <algorithm>

#include "driver/pipeline.h"
#include "emit/target.h"
#include "runtime/cpu_choice.h"

namespace insitu {
namespace {

/// The plan decides the order of each sum, so it must not follow the threads that the user asks
/// for. Time and memory are priced for this many, and tiles are cut finely enough for more.
constexpr int64_t kPlannedThreads = 2;

}  // namespace

Target target_of(const CompileOptions& options) {
  const auto find = [&](const std::string& cpu) {
    return find_target(options.triple, cpu, kPlannedThreads);
  };
  if (options.cpus.empty()) return find(options.cpu);

  std::vector<Target> all;
  std::ranges::transform(options.cpus, std::back_inserter(all), find);
  std::vector<CpuFeatures> cpus;
  cpus.reserve(all.size());
  for (const Target& each : all) cpus.push_back({each.triple, each.cpu, each.features});
  Target target = options.cpu.empty() ? all[best_for_host(cpus)] : find(options.cpu);
  return target;
}

}  // namespace insitu
