#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "runtime/program.h"
#include "session/digest.h"

namespace insitu {

struct CacheSettings {
  std::string folder;  ///< From `choose_cache_folder`. Empty for none.
  bool mmap = false;   ///< Map the weights, so that processes share them.
};

/// Compiled programs on disk, by their keys. An entry holds code and small constants, and names the
/// files of its large ones.
///
/// It needs no lock. Each file appears whole or not at all, and is checked whenever it is read, so
/// any process may do anything to one at any time. A cache that fails costs only a compile, and
/// says so once in a process.
class Cache {
 public:
  using Warn = std::function<void(std::string_view)>;

  Cache(CacheSettings settings, Warn warn)
      : settings_(std::move(settings)), warn_(std::move(warn)) {}

  std::optional<std::vector<Program>> load(const Digest& key) const;
  void store(const Digest& key, std::span<const Program> programs) const;

 private:
  void warn_once(const Error& cause) const;

  CacheSettings settings_;
  Warn warn_;
};

}  // namespace insitu
