#pragma once

#include <sys/stat.h>

#include <cstdint>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "support/file.h"

namespace insitu {

/// Sees every change to ranges of memory that lie in private mappings of files, as the weights of
/// a mapped checkpoint do, without reading them.
///
/// Such a range can change in two ways. A write to the memory makes Linux replace the file's page
/// with a copy, which /proc/self/pagemap shows. A write to the file changes the file's times.
class FileWatch {
 public:
  FileWatch();
  FileWatch(const FileWatch&) = delete;
  FileWatch& operator=(const FileWatch&) = delete;

  /// Watches the range under this number, or gives false if a change to it might go unseen. That
  /// answer is always safe. The range must have been mapped when this watch was made.
  bool add(size_t number, uintptr_t address, size_t bytes);
  /// The numbers of the ranges that may have changed since they were added.
  std::vector<size_t> changed();

 private:
  struct Mapping {
    uintptr_t begin = 0;
    uintptr_t end = 0;
    uint64_t inode = 0;
    std::string path;
  };

  struct File {
    explicit File(const std::string& path);
    bool is_unchanged() const;

    Descriptor descriptor;
    struct stat first{};
    bool dates_writes = false;
  };

  struct Range {
    size_t number = 0;
    uintptr_t address = 0;
    size_t bytes = 0;
    const File* file = nullptr;
  };

  std::vector<Mapping> mappings_;
  std::map<std::string, File> files_;
  std::vector<Range> ranges_;
  std::pair<pid_t, int64_t> faults_when_clean_;
};

}  // namespace insitu
