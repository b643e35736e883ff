#include "runtime/host.h"

#include <unistd.h>

#include <algorithm>
#include <array>

#include "support/fork.h"
#include "support/suggest.h"

#if defined(__x86_64__)
#include <cpuid.h>
#else
#include <sys/auxv.h>
#endif

namespace insitu {
namespace {

#if defined(__x86_64__)

constexpr std::string_view kHostArchitecture = "x86_64";

/// Of those whose instructions a compiler may choose, by LLVM's names.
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
  std::vector<std::string> lacking;
  for (const auto& [name, present] : aarch64_features(getauxval(AT_HWCAP), getauxval(AT_HWCAP2))) {
    if (!present) lacking.push_back(name);
  }
  return lacking;
}

#endif

std::vector<std::string> missing_features(const Program& program) {
  // It is never destroyed, since other threads may go on while the process exits.
  const ForkGuard guard;
  static const auto& lacking = *new std::vector(features_the_host_lacks());
  const std::string used = program.features + ",";
  std::vector<std::string> missing;
  for (const std::string& feature : lacking) {
    if (used.find("+" + feature + ",") != std::string::npos) missing.push_back(feature);
  }
  return missing;
}

}  // namespace

std::map<std::string, bool> aarch64_features(uint64_t hwcap, uint64_t hwcap2) {
  const auto first = [&](int bit) { return (hwcap >> bit & 1) != 0; };
  const auto second = [&](int bit) { return (hwcap2 >> bit & 1) != 0; };
  // In LLVM a feature turns on those that it builds on, so it counts only where they are there.
  const bool half = first(9) && first(10);
  const bool sve = half && first(22);
  const bool sve2 = sve && second(1);
  return {{"fp-armv8", first(0)},
          {"neon", first(1)},
          {"crc", first(7)},
          {"lse", first(8)},
          {"fullfp16", half},
          {"rdm", first(12)},
          {"complxnum", first(14)},
          {"rcpc", first(15)},
          {"sha3", first(17)},
          {"dotprod", first(20)},
          {"sve", sve},
          {"fp16fml", half && first(23)},
          {"rcpc-immo", first(15) && first(26)},
          {"sve2", sve2},
          {"i8mm", second(13)},
          {"bf16", second(14)},
          {"sme", second(14) && second(23)},
          {"cssc", second(34)},
          {"mops", second(43)}};
}

std::string describe_host() {
  std::string text = fmt::format("{} {} {}", kHostArchitecture, sysconf(_SC_LEVEL1_DCACHE_SIZE),
                                 sysconf(_SC_LEVEL2_CACHE_SIZE));
  for (const std::string& feature : features_the_host_lacks()) text += " -" + feature;
  return text;
}

bool host_can_run(const Program& program) {
  return program.triple.starts_with(kHostArchitecture) && missing_features(program).empty();
}

void check_host_can_run(const Program& program) {
  if (!program.triple.starts_with(kHostArchitecture)) {
    fail(ErrorCode::Unsupported, "the model was compiled for {}, but this machine is {}",
         program.triple, kHostArchitecture);
  }
  if (const std::vector<std::string> missing = missing_features(program); !missing.empty()) {
    fail(ErrorCode::Unsupported,
         "the model was compiled for the CPU '{}', but this CPU lacks {}; compile it again here",
         program.cpu, list_names(missing));
  }
}

}  // namespace insitu
