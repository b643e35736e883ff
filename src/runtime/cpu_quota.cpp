#include "runtime/cpu_quota.h"

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "support/arithmetic.h"

namespace insitu {
namespace {

/// Version 2 writes "max" for no quota, and version 1 writes -1.
std::optional<int64_t> quota_in(const std::string& folder) {
  int64_t quota = 0;
  int64_t period = 0;
  if (!(std::ifstream(folder + "/cpu.max") >> quota >> period)) {
    std::ifstream(folder + "/cpu.cfs_quota_us") >> quota;
    std::ifstream(folder + "/cpu.cfs_period_us") >> period;
  }
  if (quota <= 0 || period <= 0) return std::nullopt;
  return ceil_divide(quota, period);
}

/// A group's folder beneath a mount point. In a container that has no namespace for its groups,
/// what is mounted there is a group part of the way down.
std::string folder_of_group(const std::string& root, const std::string& mount_point,
                            const std::string& group) {
  std::string folder = group;
  std::ifstream mounts(root + "/proc/self/mountinfo");
  for (std::string line; std::getline(mounts, line);) {
    std::string unused;
    std::string mounted;
    std::string at;
    std::istringstream(line) >> unused >> unused >> unused >> mounted >> at;
    if (at == mount_point && (group + "/").starts_with(mounted + "/")) {
      folder = group.substr(mounted.size());
    }
  }
  // A group outside the process's namespace cannot be seen.
  return folder.starts_with("/..") ? "" : folder;
}

}  // namespace

std::optional<int64_t> cores_by_quota(const std::string& root) {
  std::optional<int64_t> least;
  std::ifstream groups(root + "/proc/self/cgroup");
  // Each line is "number:controllers:group", and version 2 names no controllers.
  for (std::string number, controllers, group; std::getline(groups, number, ':') &&
                                               std::getline(groups, controllers, ':') &&
                                               std::getline(groups, group);) {
    const bool has_cpu = ("," + controllers + ",").find(",cpu,") != std::string::npos;
    if (!has_cpu && !controllers.empty()) continue;
    // Where it is mounted with other controllers, "cpu" is a link.
    const std::string mount_point = has_cpu ? "/sys/fs/cgroup/cpu" : "/sys/fs/cgroup";
    std::error_code absent;
    const std::string linked = std::filesystem::read_symlink(root + mount_point, absent).filename();
    std::string folder =
        folder_of_group(root, absent ? mount_point : "/sys/fs/cgroup/" + linked, group);
    for (;; folder.erase(folder.rfind('/'))) {
      if (const std::optional<int64_t> cores = quota_in(root + mount_point + folder)) {
        least = std::min(*cores, least.value_or(*cores));
      }
      if (folder.find('/') == std::string::npos) break;
    }
  }
  return least;
}

}  // namespace insitu
