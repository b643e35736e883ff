#pragma once

#include <span>
#include <string_view>

namespace insitu {

/// A CPU that code is made for, as LLVM spells it.
struct CpuFeatures {
  std::string_view triple;
  std::string_view name;
  std::string_view features;
};

/// The position of the CPU whose code should run fastest here, among those that this machine can
/// run. If it can run none, that of the nearest, whose refusal tells the most.
size_t best_for_host(std::span<const CpuFeatures> cpus);

}  // namespace insitu
