#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "session/digest.h"
#include "support/file.h"

namespace insitu {

/// The bytes that a file had when it was read, for as long as they can be had.
///
/// A small file is held in memory. A large one is kept open, so that it outlives its name, and each
/// block that is read from it again must match the checksum that it had at first. A block that does
/// not is looked for in whatever file has the path by then. Nothing is read through a mapping, so
/// no change to the file can end the process.
class PinnedFile {
 public:
  /// All that is known of a file that is not held. With it, another process can pin the same bytes.
  struct Record {
    std::string path;  ///< Absolute.
    int64_t size = 0;
    Digest digest{};
    std::vector<uint64_t> checksums;  ///< Of each block.
  };

  /// Holds bytes that nothing will change.
  explicit PinnedFile(Bytes bytes) : held_(std::move(bytes)) {}
  /// Reads the file to its end.
  explicit PinnedFile(InputFile file);
  /// Opens the record's path if it can, and reads nothing yet. A size of zero stands for bytes
  /// of which nothing is known.
  explicit PinnedFile(Record record);

  /// Null if the bytes are held.
  const Record* record() const { return held_.owner ? nullptr : &record_; }
  int64_t size() const { return held_.owner ? std::ssize(held_.view) : record_.size; }
  Digest digest() const;
  /// Whether the path still leads to the file, and that was not written since it was first opened.
  bool is_in_place() const;

  /// At least `count` bytes from `offset` on. Throws an Error of code SourceGone if they are.
  Bytes read(int64_t offset, int64_t count) const;
  /// Reads all of them into memory, and lets go of the file.
  void hold();

 private:
  class Handle;

  void read_blocks(int64_t offset, std::span<char> into) const;
  [[noreturn]] void fail_as_gone() const;

  Bytes held_;
  Record record_;
  std::string stamp_;
  std::shared_ptr<const Handle> handle_;
};

/// Differs once the file at this path is another, or has been written. Empty if there is none.
std::string stamp_of(const std::string& path);

}  // namespace insitu
