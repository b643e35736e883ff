#include "support/cores.h"

#include <sched.h>

#include <algorithm>
#include <atomic>
#include <charconv>
#include <chrono>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <set>
#include <sstream>
#include <vector>

#include "support/arithmetic.h"
#include "support/error.h"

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

/// Reading a quota takes several files, and a compile asks for it hundreds of times. It can change
/// while the process runs, so an answer is kept for only a second.
int64_t recent_quota() {
  using Clock = std::chrono::steady_clock;
  static constinit std::atomic<int64_t> cores = 0;
  static constinit std::atomic<Clock::time_point> expiry = Clock::time_point::min();
  if (const Clock::time_point now = Clock::now(); now > expiry.load()) {
    cores = cores_by_quota().value_or(INT64_MAX);
    expiry = now + std::chrono::seconds(1);
  }
  return cores;
}

std::optional<int64_t> cores_by_variable() {
  const char* set = std::getenv("INSITU_CORES");
  if (set == nullptr || *set == '\0') return std::nullopt;
  const std::string_view text = set;
  int64_t cores = 0;
  const auto [stop, error] = std::from_chars(text.begin(), text.end(), cores);
  if (error != std::errc() || stop != text.end() || cores < 1)
    fail(ErrorCode::InvalidArgument, "INSITU_CORES must be a count of cores, not '{}'", text);
  return cores;
}

std::vector<int> allowed_cpus() {
  // Linux refuses a mask that is smaller than its own, which has up to 8,192 CPUs.
  std::vector<cpu_set_t> mask(8);
  const size_t bytes = mask.size() * sizeof mask[0];
  if (sched_getaffinity(0, bytes, mask.data()) != 0) return {0};
  const auto count = static_cast<size_t>(CPU_COUNT_S(bytes, mask.data()));
  std::vector<int> cpus;
  for (int cpu = 0; cpus.size() < count; ++cpu) {
    if (CPU_ISSET_S(cpu, bytes, mask.data())) cpus.push_back(cpu);
  }
  return cpus;
}

}  // namespace

int64_t available_cores() {
  if (const std::optional<int64_t> cores = cores_by_variable()) return *cores;
  return std::min(std::ssize(allowed_cpus()), recent_quota());
}

int64_t available_physical_cores() {
  if (const std::optional<int64_t> cores = cores_by_variable()) return *cores;
  return std::min(count_physical_cores(allowed_cpus()), recent_quota());
}

int64_t count_physical_cores(std::span<const int> cpus, const std::string& root) {
  std::set<int> first_siblings;
  for (const int cpu : cpus) {
    std::ifstream siblings(
        fmt::format("{}/sys/devices/system/cpu/cpu{}/topology/thread_siblings_list", root, cpu));
    int first = 0;
    first_siblings.insert(siblings >> first ? first : cpu);
  }
  return std::ssize(first_siblings);
}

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
