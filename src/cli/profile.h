#pragma once

#include <nlohmann/json_fwd.hpp>
#include <span>
#include <string>
#include <vector>

#include "runtime/call.h"

namespace insitu::cli {

/// A kernel's part in one call, or that of all the kernels of a kind.
struct Work {
  double seconds = 0;
  double flops = 0;
  double bytes = 0;
  double launches = 0;
};

struct KernelTime {
  const Program::Step* step;
  Work work;
};

/// The kernels that ran, in order, from the sums over `calls` calls at these sizes.
std::vector<KernelTime> kernel_times(const Program& program, std::span<const StepProfile> profile,
                                     size_t calls, std::span<const int64_t> sizes);

/// Both give a row for each kernel and then one for each kind, the slowest kind first.
void add_profile(nlohmann::ordered_json& object, const std::vector<KernelTime>& kernels);
std::string profile_as_text(const std::vector<KernelTime>& kernels);

}  // namespace insitu::cli
