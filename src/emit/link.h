#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace insitu {

enum class LinkOutput : uint8_t {
  SharedObject,  ///< For the runtime to load. What it needs of libc and libm stays undefined.
  Relocatable,   ///< One object file, for a user's linker.
};

/// Links ELF objects with lld, in this process. The same objects give the same bytes.
std::string link_objects(const std::vector<std::string>& objects, LinkOutput output);

}  // namespace insitu
