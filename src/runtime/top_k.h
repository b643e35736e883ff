#pragma once

#include <cstddef>
#include <cstdint>

namespace insitu {

/// Builtin::TopK, with the last of its parameters given apart. It allocates nothing.
void top_k(const int64_t* parameters, int64_t count, const std::byte* values, int64_t* order,
           int64_t threads);

}  // namespace insitu
