#pragma once

#include <cstdint>
#include <string_view>

#include "support/error.h"

/// Each target defines this. It may throw Error; anything else is a finding.
void fuzz(std::string_view bytes);

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  try {
    fuzz({reinterpret_cast<const char*>(data), size});
    return 0;
  } catch (const insitu::Error&) {
    return 0;
  }
}
