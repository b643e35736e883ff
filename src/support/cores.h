#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>

namespace insitu {

/// How many threads this process can run at once, by its affinity and its control groups' quotas.
/// The variable INSITU_CORES takes the place of both.
int64_t available_cores();

/// The same, but the hardware threads of one physical core count once.
int64_t available_physical_cores();

/// The least CPU quota of this process's control group and its parents, of version 1 or 2, in
/// cores and rounded up. `root` is the folder that holds proc/ and sys/.
std::optional<int64_t> cores_by_quota(const std::string& root = "");

/// How many physical cores these CPUs, as Linux numbers them, belong to.
int64_t count_physical_cores(std::span<const int> cpus, const std::string& root = "");

}  // namespace insitu
