#include "support/cores.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <filesystem>
#include <fstream>
#include <map>
#include <thread>

#include "support/error.h"
#include "support/parallel.h"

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

TEST(Cores, HardwareThreadsOfOneCoreCountOnce) {
  const fs::path root = testing::TempDir() + "insitu-cores-" + std::to_string(getpid());
  // CPU 6 does not tell, so it counts as a core.
  const std::array siblings = {"0,2", "1,3", "0,2", "1,3", "4-5", "4-5"};
  for (size_t cpu = 0; cpu < siblings.size(); ++cpu) {
    const fs::path folder = root / fmt::format("sys/devices/system/cpu/cpu{}/topology", cpu);
    fs::create_directories(folder);
    std::ofstream(folder / "thread_siblings_list") << siblings[cpu] << "\n";
  }
  EXPECT_EQ(count_physical_cores(std::array{0, 1, 2, 3, 4, 5, 6}, root), 4);
  EXPECT_EQ(count_physical_cores(std::array{1, 3}, root), 1);
  EXPECT_EQ(count_physical_cores(std::array{2, 3, 5}, root), 3);
  fs::remove_all(root);
}

TEST(Cores, TheVariableTakesThePlaceOfWhatIsFound) {
  setenv("INSITU_CORES", "48", 1);
  EXPECT_EQ(available_cores(), 48);
  EXPECT_EQ(available_physical_cores(), 48);
  for (const char* wrong : {"0", "-2", "4x", "all"}) {
    setenv("INSITU_CORES", wrong, 1);
    EXPECT_THROW(available_cores(), Error);
  }
  unsetenv("INSITU_CORES");
}

TEST(Cores, BoundTheThreadsOfLoopsThatNest) {
  setenv("INSITU_CORES", "3", 1);
  std::atomic<int> running = 0;
  std::atomic<int> calls = 0;
  in_parallel(8, 1, [&](size_t) {
    in_parallel(8, 1, [&](size_t) {
      EXPECT_LE(++running, 3);
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
      --running;
      ++calls;
    });
  });
  EXPECT_EQ(calls, 64);
  unsetenv("INSITU_CORES");
}

}  // namespace
}  // namespace insitu
