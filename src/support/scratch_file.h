#pragma once

#include <optional>

#include "support/file.h"

namespace insitu {

/// Room for large data in a temporary file that has no name, so that no other process can change
/// it. Unlike the heap's pages, its own can leave the process's memory: see `evict_file_pages`.
class ScratchFile {
 public:
  /// Nothing if `size` is too small to be worth a file, or no disk has room for twice as much.
  static std::optional<ScratchFile> create(int64_t size);

  /// Threads may write at once. Gives the bytes as they are mapped from the file, or nothing if the
  /// system refuses them. The mapping outlives this object.
  std::optional<Bytes> write(int64_t offset, std::string_view bytes) const;
  const std::shared_ptr<void>& mapping() const { return mapping_; }

 private:
  ScratchFile(Descriptor file, std::shared_ptr<void> mapping)
      : file_(std::move(file)), mapping_(std::move(mapping)) {}

  Descriptor file_;
  std::shared_ptr<void> mapping_;
};

}  // namespace insitu
