#include "runtime/host.h"

#include <sched.h>

#include <algorithm>
#include <array>
#include <fstream>

#include "support/arithmetic.h"
#include "support/suggest.h"

#if defined(__x86_64__)
#include <cpuid.h>
#else
#include <sys/auxv.h>
#endif

namespace insitu {
namespace {

// Each table has the features whose instructions a compiler may choose, by LLVM's names.
#if defined(__x86_64__)

constexpr std::string_view kHostArchitecture = "x86_64";

std::vector<std::string> features_the_host_lacks() {
  enum Word : uint8_t { C1, B7, C7, D7, A71, D71, CExtended, Words };
  std::array<uint32_t, Words> words{};
  uint32_t unused = 0;
  __get_cpuid(1, &unused, &unused, &words[C1], &unused);
  __get_cpuid_count(7, 0, &unused, &words[B7], &words[C7], &words[D7]);
  __get_cpuid_count(7, 1, &words[A71], &unused, &unused, &words[D71]);
  __get_cpuid(0x80000001, &unused, &unused, &words[CExtended], &unused);
  uint32_t saved = 0;  // The registers that the operating system saves.
  if ((words[C1] & bit_OSXSAVE) != 0) asm("xgetbv" : "=a"(saved), "=d"(unused) : "c"(0));

  constexpr uint32_t kYmm = 0x6;
  constexpr uint32_t kZmm = 0xe6;
  constexpr uint32_t kApx = 1 << 19;
  struct Feature {
    const char* name;
    Word word;
    int bit;
    uint32_t registers = 0;
  };
  // clang-format off
  const std::initializer_list<Feature> features = {
      {"sse3", C1, 0}, {"ssse3", C1, 9}, {"fma", C1, 12, kYmm}, {"sse4.1", C1, 19},
      {"sse4.2", C1, 20}, {"movbe", C1, 22}, {"popcnt", C1, 23}, {"avx", C1, 28, kYmm},
      {"f16c", C1, 29, kYmm}, {"bmi", B7, 3}, {"avx2", B7, 5, kYmm}, {"bmi2", B7, 8},
      {"avx512f", B7, 16, kZmm}, {"avx512dq", B7, 17, kZmm}, {"adx", B7, 19},
      {"avx512ifma", B7, 21, kZmm}, {"avx512cd", B7, 28, kZmm}, {"avx512bw", B7, 30, kZmm},
      {"avx512vl", B7, 31, kZmm}, {"avx512vbmi", C7, 1, kZmm}, {"avx512vbmi2", C7, 6, kZmm},
      {"gfni", C7, 8}, {"avx512vnni", C7, 11, kZmm}, {"avx512bitalg", C7, 12, kZmm},
      {"avx512vpopcntdq", C7, 14, kZmm}, {"avx512fp16", D7, 23, kZmm}, {"avxvnni", A71, 4, kYmm},
      {"avx512bf16", A71, 5, kZmm}, {"avxifma", A71, 23, kYmm}, {"avxvnniint8", D71, 4, kYmm},
      {"avxneconvert", D71, 5, kYmm}, {"avxvnniint16", D71, 10, kYmm}, {"egpr", D71, 21, kApx},
      {"lzcnt", CExtended, 5}, {"sse4a", CExtended, 6}, {"xop", CExtended, 11, kYmm},
      {"fma4", CExtended, 16, kYmm}, {"tbm", CExtended, 21}};
  // clang-format on
  std::vector<std::string> lacking;
  for (const Feature& feature : features) {
    if ((words[feature.word] >> feature.bit & 1) == 0 || (feature.registers & ~saved) != 0) {
      lacking.emplace_back(feature.name);
    }
  }
  return lacking;
}

#else

constexpr std::string_view kHostArchitecture = "aarch64";

std::vector<std::string> features_the_host_lacks() {
  struct Feature {
    const char* name;
    unsigned long word;
    int bit;
  };
  // clang-format off
  const std::initializer_list<Feature> features = {
      {"lse", AT_HWCAP, 8}, {"fullfp16", AT_HWCAP, 10}, {"rdm", AT_HWCAP, 12},
      {"complxnum", AT_HWCAP, 14}, {"rcpc", AT_HWCAP, 15}, {"sha3", AT_HWCAP, 17},
      {"dotprod", AT_HWCAP, 20}, {"sve", AT_HWCAP, 22}, {"fp16fml", AT_HWCAP, 23},
      {"sve2", AT_HWCAP2, 1}, {"i8mm", AT_HWCAP2, 13}, {"bf16", AT_HWCAP2, 14}};
  // clang-format on
  std::vector<std::string> lacking;
  for (const Feature& feature : features) {
    if ((getauxval(feature.word) >> feature.bit & 1) == 0) lacking.emplace_back(feature.name);
  }
  return lacking;
}

#endif

int64_t cores_by_quota() {
  int64_t quota = 0;
  int64_t period = 0;
  if (!(std::ifstream("/sys/fs/cgroup/cpu.max") >> quota >> period)) {
    std::ifstream("/sys/fs/cgroup/cpu/cpu.cfs_quota_us") >> quota;
    std::ifstream("/sys/fs/cgroup/cpu/cpu.cfs_period_us") >> period;
  }
  return quota > 0 && period > 0 ? ceil_divide(quota, period) : INT64_MAX;
}

}  // namespace

int64_t available_cores() {
  cpu_set_t allowed;
  const int64_t cores =
      sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : CPU_SETSIZE;
  return std::min(cores, cores_by_quota());
}

void check_host_can_run(const Program& program) {
  if (!program.triple.starts_with(kHostArchitecture)) {
    fail("the model was compiled for {}, but this machine is {}", program.triple,
         kHostArchitecture);
  }
  static const std::vector<std::string> lacking = features_the_host_lacks();
  const std::string used = program.features + ",";
  std::vector<std::string> missing;
  for (const std::string& feature : lacking) {
    if (used.find("+" + feature + ",") != std::string::npos) missing.push_back(feature);
  }
  if (!missing.empty()) {
    fail("the model was compiled for the CPU '{}', but this CPU lacks {}; compile it again here",
         program.cpu, list_names(missing));
  }
}

}  // namespace insitu
