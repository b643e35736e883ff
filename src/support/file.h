#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>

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
  Descriptor(Descriptor&& other) noexcept : number(std::exchange(other.number, -1)) {}
  ~Descriptor();

  int number;
};

/// Returns false, with `errno` set, if not every byte could be written.
bool write_all(int descriptor, std::string_view bytes);

/// Fills `into` from `offset` on. Returns false if it cannot, with `errno` zero at the file's end.
bool read_at(int descriptor, int64_t offset, std::span<char> into);

/// A file that is open for reading. Its functions throw an Error that names it and the cause.
class InputFile {
 public:
  explicit InputFile(std::string path);

  const std::string& path() const { return path_; }
  int descriptor() const { return descriptor_.number; }
  /// As it is now. It is zero for a pipe, and for any other file that cannot tell.
  int64_t size() const;

  void read_at(int64_t offset, std::span<char> into) const;
  /// Copies the file into page-aligned memory of the process's own, so that nothing which happens
  /// to it later matters.
  Bytes read() const;
  /// Maps the file read-only, so that processes share its pages. A later write to it changes the
  /// bytes, and cutting it short ends the process when it reads them. A pipe is read instead.
  Bytes map() const;

 private:
  [[noreturn]] void fail_with_errno() const;
  Bytes read_to_end() const;

  std::string path_;
  Descriptor descriptor_;
};

/// A file that takes the place of `path` whole, at `commit`, or not at all. A path that is a
/// device or a pipe is written directly.
class AtomicFile {
 public:
  explicit AtomicFile(std::string path);
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  ~AtomicFile();

  void write(std::string_view bytes);
  /// Unless `durable`, it does not wait for the disk, so a crash of the system may damage the file.
  void commit(bool durable = true);

 private:
  [[noreturn]] void fail_with_errno() const;

  std::string path_;       ///< As the user wrote it.
  std::string target_;     ///< With symbolic links followed; empty if written directly.
  std::string temporary_;  ///< Empty while the file has no name.
  int descriptor_ = -1;
};

void write_file(const std::string& path, std::string_view contents);

}  // namespace insitu
