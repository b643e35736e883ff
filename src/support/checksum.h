#pragma once

#include <cstdint>
#include <string_view>

namespace insitu {

/// XXH3 of the bytes. It finds damage at the speed of memory, but is no defence against forgery.
uint64_t checksum_of(std::string_view bytes);

}  // namespace insitu
