#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

namespace insitu {

/// Read-only bytes, and what keeps them alive. `owner` suits Tensor::owner.
struct Bytes {
  std::string_view view;
  std::shared_ptr<void> owner;

  static Bytes holding(std::string contents);
};

/// Maps a file read-only and page-aligned; a pipe is read to its end instead. Throws an Error that
/// names the file and the cause.
Bytes map_file(const std::string& path);

/// A file that takes the place of `path` whole, at `commit`, or not at all. A path that is a
/// device or a pipe is written directly.
class AtomicFile {
 public:
  explicit AtomicFile(std::string path);
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  ~AtomicFile();

  void write(std::string_view bytes);
  /// Writes zeros up to this position.
  void pad_to(int64_t position);
  int64_t position() const { return position_; }
  void commit();

 private:
  [[noreturn]] void fail_with_errno() const;

  std::string path_;       ///< As the user wrote it.
  std::string target_;     ///< With symbolic links followed; empty if written directly.
  std::string temporary_;  ///< Empty while the file has no name.
  int descriptor_ = -1;
  int64_t position_ = 0;
};

void write_file(const std::string& path, std::string_view contents);

}  // namespace insitu
