#pragma once

#include <cstddef>
#include <memory>

/// Keeping down what the process holds in memory.
namespace insitu {

/// The deleter of what `map_file` and `allocate_pages` map.
struct Mapping {
  void* start = nullptr;
  size_t bytes = 0;
  bool is_file = false;

  void operator()(void* /*start*/) const;
};

bool maps_file(const std::shared_ptr<void>& owner);
/// Whether `owner` holds pages that are the process's own, and that the system gets back with it.
bool maps_pages(const std::shared_ptr<void>& owner);

/// If `owner` keeps a file mapped, takes that file's pages out of the process's resident memory.
/// They stay readable: each comes back when it is next touched.
void evict_file_pages(const std::shared_ptr<void>& owner);

/// The same for the code and the constants of the shared library that holds `address`.
void evict_library_pages(const void* address);

/// Whether the process may map so many more bytes. Ask before work that cannot survive a failure.
bool has_address_space(size_t bytes);

}  // namespace insitu
