#pragma once

#include <cstdint>
#include <string>

namespace insitu {

/// The machine that code is made for.
struct Target {
  std::string triple;
  std::string cpu;
  std::string features;  ///< As LLVM spells them: "+avx2,+fma".
  int64_t vector_bytes = 16;
  int64_t vector_registers = 16;
  int64_t l1_bytes = 32 << 10;
  int64_t l2_bytes = 512 << 10;
  int64_t threads = 1;  ///< The count that tiles are chosen for. Code runs on any count.
};

}  // namespace insitu
