#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <string_view>

/// Keeping down what the process holds in memory.
namespace insitu {

/// The deleter of what `InputFile::map` and `allocate_pages` map.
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

/// Shows `reader` the bytes a piece at a time, and evicts a file's pages after each.
void stream_bytes(std::string_view bytes, const std::shared_ptr<void>& owner,
                  const std::function<void(std::string_view)>& reader);

/// Evicts the code and the constants of the shared library that holds `address`.
void evict_library_pages(const void* address);

/// Whether the process may map so many more bytes. Ask before work that cannot survive a failure.
bool has_address_space(size_t bytes);

}  // namespace insitu
