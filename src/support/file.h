#pragma once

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

/// Closes a file descriptor when it goes.
struct Descriptor {
  explicit Descriptor(int opened) : number(opened) {}
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor();

  int number;
};

/// Returns false, with `errno` set, if not every byte could be written.
bool write_all(int descriptor, std::string_view bytes);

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
  void commit();

 private:
  [[noreturn]] void fail_with_errno() const;

  std::string path_;       ///< As the user wrote it.
  std::string target_;     ///< With symbolic links followed; empty if written directly.
  std::string temporary_;  ///< Empty while the file has no name.
  int descriptor_ = -1;
};

void write_file(const std::string& path, std::string_view contents);

}  // namespace insitu
