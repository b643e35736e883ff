#pragma once

#include <map>
#include <string>

#include "target/target.h"

namespace insitu {

/// As Target::features: "+avx2,-avx512f".
inline std::string spell_features(const std::map<std::string, bool>& features) {
  std::string text;
  for (const auto& [name, present] : features) {
    text += (text.empty() ? "" : ",") + ((present ? "+" : "-") + name);
  }
  return text;
}

/// The machine with this triple and CPU, both as LLVM names them. An empty triple is this
/// machine's. An empty CPU, or "native", is this machine's, or for another architecture its
/// baseline. `features` lists every feature that the CPU has. Throws Error for an unknown name.
Target find_target(const std::string& triple, const std::string& cpu, int64_t threads);

}  // namespace insitu
