#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

namespace insitu {

/// Uninitialised bytes aligned to 64, from the heap. Throws Error if there is too little memory.
std::shared_ptr<void> allocate_bytes(int64_t bytes);

/// Zeroed pages straight from the system, which gets them back with the last owner. A page costs
/// nothing until it is touched. With `huge`, each whole 2 MiB may be one page, which spares the
/// TLB. Without it, most pages may never be touched, so they do not count against the memory.
std::shared_ptr<void> allocate_pages(int64_t bytes, bool huge);

}  // namespace insitu
