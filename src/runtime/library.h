#pragma once

#include <memory>
#include <string_view>

#include "runtime/abi.h"

namespace insitu {

/// Generated code, loaded from memory.
struct Library {
  abi::Entry prepare = nullptr;
  abi::Entry run = nullptr;
  std::shared_ptr<void> handle;
};

Library load_library(std::string_view shared_object);

}  // namespace insitu
