#include "runtime/cpu_quota.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <map>

namespace insitu {
namespace {

namespace fs = std::filesystem;

/// The quota of a process whose /proc/self/cgroup is `groups`, with `files` in /sys/fs/cgroup.
std::optional<int64_t> quota_of(const std::string& groups,
                                const std::map<std::string, std::string>& files,
                                const std::string& mounts = "") {
  const fs::path root = testing::TempDir() + "insitu-quota-" + std::to_string(getpid());
  const auto write = [&](const std::string& path, const std::string& text) {
    fs::create_directories((root / path).parent_path());
    std::ofstream(root / path) << text << "\n";
  };
  write("proc/self/cgroup", groups);
  write("proc/self/mountinfo", mounts);
  for (const auto& [path, text] : files) write("sys/fs/cgroup/" + path, text);
  if (fs::exists(root / "sys/fs/cgroup/cpu,cpuacct")) {
    fs::create_directory_symlink("cpu,cpuacct", root / "sys/fs/cgroup/cpu");
  }
  const std::optional<int64_t> cores = cores_by_quota(root);
  fs::remove_all(root);
  return cores;
}

TEST(CpuQuota, IsTheLeastOfTheGroupAndItsParents) {
  EXPECT_EQ(quota_of("0::/", {{"cpu.max", "150000 100000"}}), 2);
  EXPECT_EQ(quota_of("0::/a/b:c", {{"a/cpu.max", "500 100"}, {"a/b:c/cpu.max", "300 100"}}), 3);
  EXPECT_EQ(quota_of("0::/a/b/c", {{"a/cpu.max", "400 100"},
                                   {"a/b/cpu.max", "max 100"},
                                   {"a/b/c/cpu.max", "900 100"}}),
            4);
}

TEST(CpuQuota, IsNoneWhereNoGroupOfTheProcessHasOne) {
  EXPECT_EQ(quota_of("0::/a", {{"a/cpu.max", "max 100"},
                               {"b/cpu.max", "100 100"},
                               {"a/child/cpu.max", "100 100"}}),
            std::nullopt);
  EXPECT_EQ(quota_of("0::/a", {{"a/cpu.max", "100 0"}}), std::nullopt);
  EXPECT_EQ(quota_of("nonsense", {}), std::nullopt);
}

TEST(CpuQuota, OfVersion1ComesFromTheCpuController) {
  EXPECT_EQ(quota_of("5:cpuset:/other\n4:cpu,cpuacct:/job/task\n0::/job",
                     {{"cpu,cpuacct/cpu.cfs_quota_us", "-1"},
                      {"cpu,cpuacct/cpu.cfs_period_us", "100"},
                      {"cpu,cpuacct/other/cpu.cfs_quota_us", "100"},
                      {"cpu,cpuacct/other/cpu.cfs_period_us", "100"},
                      {"cpu,cpuacct/job/cpu.cfs_quota_us", "300"},
                      {"cpu,cpuacct/job/cpu.cfs_period_us", "100"}}),
            3);
}

TEST(CpuQuota, IsFoundBeneathAContainersOwnMount) {
  EXPECT_EQ(quota_of("4:cpu,cpuacct:/docker/id/job",
                     {{"cpu,cpuacct/job/cpu.cfs_quota_us", "200"},
                      {"cpu,cpuacct/job/cpu.cfs_period_us", "100"}},
                     "9 8 0:5 /docker/id /sys/fs/cgroup/cpu,cpuacct ro - cgroup cgroup rw,cpu"),
            2);
  EXPECT_EQ(quota_of("0::/pods/id", {{"cpu.max", "300 100"}},
                     "9 8 0:5 /pods/id /sys/fs/cgroup ro - cgroup2 cgroup2 rw"),
            3);
}

}  // namespace
}  // namespace insitu
