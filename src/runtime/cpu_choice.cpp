#include "runtime/cpu_choice.h"

#include <algorithm>
#include <array>
#include <string>
#include <vector>

#include "runtime/host.h"

namespace insitu {
namespace {

/// The features that decide the speed of kernels. Each outweighs all that follow it: first the
/// width of the vectors, and then the instructions that multiply.
constexpr std::array kDecidingFeatures = {"avx512vl",   "avx2",    "fma",        "avx",
                                          "avx512vnni", "avxvnni", "avx512bf16", "sse4.1",
                                          "dotprod",    "i8mm",    "bf16",       "fullfp16"};

/// Code with a greater one is the faster. Of two with the same deciding features, the one with more
/// of the others is for the newer CPU.
std::vector<int64_t> speed_rank(const CpuFeatures& cpu) {
  const std::string features = std::string(cpu.features) + ",";
  std::vector<int64_t> rank;
  rank.reserve(kDecidingFeatures.size() + 1);
  for (const std::string name : kDecidingFeatures)
    rank.push_back(features.find("+" + name + ",") != std::string::npos ? 1 : 0);
  rank.push_back(std::ranges::count(features, '+'));
  return rank;
}

bool host_runs(const CpuFeatures& cpu) {
  return host_can_run({.triple = std::string(cpu.triple), .features = std::string(cpu.features)});
}

}  // namespace

size_t best_for_host(std::span<const CpuFeatures> cpus) {
  const auto merit = [](const CpuFeatures& cpu) {
    const bool runs = host_runs(cpu);
    std::vector<int64_t> rank = speed_rank(cpu);
    if (!runs) std::ranges::transform(rank, rank.begin(), std::negate());
    return std::tuple(runs, host_runs({.triple = cpu.triple}), rank);
  };
  return std::ranges::max_element(cpus, {}, merit) - cpus.begin();
}

}  // namespace insitu
