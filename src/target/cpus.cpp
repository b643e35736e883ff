#include <algorithm>
#include <array>

#include "target/target.h"

namespace insitu::machine {
namespace {

constexpr int64_t kKiB = 1 << 10;
constexpr int64_t kMiB = 1 << 20;

struct VectorUnit {
  std::string_view feature;
  int64_t bytes;
  int64_t registers;
  int64_t l2_bytes;  ///< Nearly all CPUs with this unit have at least so much.
};

// The first row that applies is the best.
constexpr std::array kVectorUnits = {
    VectorUnit{"avx512vl", 64, 32, kMiB},
    VectorUnit{"avx", 32, 16, 512 * kKiB},
    VectorUnit{"neon", 16, 32, 512 * kKiB},
    VectorUnit{"", 16, 16, 512 * kKiB},
};

struct Cpu {
  std::string_view prefix;  ///< Of LLVM's name for it.
  int64_t l1_bytes;
  int64_t l2_bytes;
  int64_t shared_cache_bytes;  ///< Of its smallest common server or desktop part.
  std::string_view costs;      ///< Those that differ from the defaults, as fit.py prints them.
};

// Ports are from the makers' optimisation guides, where no fit has been made.
constexpr std::array kCpus = {
    Cpu{"znver3", 32 * kKiB, 512 * kKiB, 32 * kMiB, "shared_cache_limit=23,memory_limit=5"},
    Cpu{"znver4", 32 * kKiB, kMiB, 32 * kMiB, ""},
    Cpu{"znver5", 48 * kKiB, kMiB, 32 * kMiB,
        "loop_exit_cycles=23,shared_cache_limit=28,memory_limit=9"},
    Cpu{"icelake-server", 48 * kKiB, 1280 * kKiB, 12 * kMiB, ""},
    Cpu{"sapphirerapids", 48 * kKiB, 2 * kMiB, 22 * kMiB, ""},
    Cpu{"neoverse-n1", 64 * kKiB, kMiB, 32 * kMiB, ""},
    Cpu{"neoverse-v", 64 * kKiB, kMiB, 32 * kMiB, "vector_ports=4,load_ports=3"},
};

}  // namespace

void describe_cpu(Target& target) {
  const VectorUnit& unit = *std::ranges::find_if(
      kVectorUnits, [&](const VectorUnit& each) { return target.has(each.feature); });
  target.vector_bytes = unit.bytes;
  target.vector_registers = unit.registers;
  target.l2_bytes = unit.l2_bytes;
  // Code for any other x86 CPU, or for a level such as x86-64-v3, may run on one of Intel's.
  target.is_slow_on_subnormals =
      target.triple.starts_with("x86_64") && !target.cpu.starts_with("znver");
  const auto* cpu = std::ranges::find_if(
      kCpus, [&](const Cpu& each) { return target.cpu.starts_with(each.prefix); });
  if (cpu == kCpus.end()) return;
  target.l1_bytes = cpu->l1_bytes;
  target.l2_bytes = cpu->l2_bytes;
  target.shared_cache_bytes = cpu->shared_cache_bytes;
  target.costs.change(cpu->costs);
}

}  // namespace insitu::machine
