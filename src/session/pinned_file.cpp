#include "session/pinned_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <filesystem>
#include <optional>

#include "support/arithmetic.h"
#include "support/checksum.h"
#include "support/pages.h"
#include "support/parallel.h"
#include "support/residency.h"

namespace insitu {
namespace {

constexpr int64_t kBlockBytes = 32 << 10;
constexpr int64_t kMostHeldBytes = 256 << 10;

constinit std::atomic<rlim_t> kept_descriptors = 0;

std::string stamp_of_status(const struct stat& status) {
  if (!S_ISREG(status.st_mode)) return "";
  return fmt::format("{} {} {} {} {}", status.st_dev, status.st_ino, status.st_size,
                     status.st_mtim.tv_sec, status.st_mtim.tv_nsec);
}

/// Whatever has the path by now may be a pipe, which must not hold this thread up.
Descriptor open_without_waiting(const std::string& path) {
  return Descriptor(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
}

}  // namespace

/// Keeps a file in being, whatever happens to its name. A model may have a file for each of its
/// tensors, so past a quarter of the process's descriptors a mapping does that instead.
class PinnedFile::Handle {
 public:
  Handle(int descriptor, int64_t size) {
    rlimit limit{};
    getrlimit(RLIMIT_NOFILE, &limit);
    if (kept_descriptors < limit.rlim_cur / 4) {
      descriptor_.number = fcntl(descriptor, F_DUPFD_CLOEXEC, 3);
      if (descriptor_.number >= 0) ++kept_descriptors;
    } else if (void* start = mmap(nullptr, size, PROT_READ, MAP_SHARED, descriptor, 0);
               start != MAP_FAILED) {
      mapping_ = {start, Mapping{start, static_cast<size_t>(size), true}};
    }
  }
  Handle(const Handle&) = delete;
  Handle& operator=(const Handle&) = delete;
  ~Handle() {
    if (descriptor_.number >= 0) --kept_descriptors;
  }

  bool read(int64_t offset, std::span<char> into) const {
    if (!mapping_) return read_at(descriptor_.number, offset, into);
    // Where a load from the mapping would raise SIGBUS, the system's own copy only fails.
    const iovec to{into.data(), into.size()};
    const iovec from{static_cast<char*>(mapping_.get()) + offset, into.size()};
    const bool is_whole = process_vm_readv(getpid(), &to, 1, &from, 1, 0) == std::ssize(into);
    evict_file_pages(mapping_);
    return is_whole;
  }

 private:
  Descriptor descriptor_{-1};
  std::shared_ptr<void> mapping_;
};

PinnedFile::PinnedFile(InputFile file) {
  struct stat status = {};
  if (fstat(file.descriptor(), &status) == 0) stamp_ = stamp_of_status(status);
  std::error_code ignored;
  record_ = {std::filesystem::absolute(file.path(), ignored), stamp_.empty() ? 0 : status.st_size};
  if (record_.size <= kMostHeldBytes) {
    held_ = file.read();
    // A write within one tick of the file system's clock may leave the stamp as it was.
    if (record_.size > 0 && file.read().view != held_.view) stamp_ = "rewritten";
    return;
  }
  std::vector<Digest> pieces(ceil_divide(record_.size, kDigestPieceBytes));
  record_.checksums.resize(ceil_divide(record_.size, kBlockBytes));
  in_parallel(pieces.size(), 2, [&](size_t piece) {
    const int64_t start = static_cast<int64_t>(piece) * kDigestPieceBytes;
    const auto count = static_cast<size_t>(std::min(kDigestPieceBytes, record_.size - start));
    const std::shared_ptr<void> buffer = allocate_bytes(kDigestPieceBytes);
    file.read_at(start, {static_cast<char*>(buffer.get()), count});
    const std::string_view bytes(static_cast<char*>(buffer.get()), count);
    pieces[piece] = digest_of(bytes);
    for (size_t at = 0; at < count; at += kBlockBytes)
      record_.checksums[(start + at) / kBlockBytes] = checksum_of(bytes.substr(at, kBlockBytes));
  });
  record_.digest = digest_of_pieces(pieces);
  handle_ = std::make_shared<Handle>(file.descriptor(), record_.size);
}

PinnedFile::PinnedFile(Record record) : record_(std::move(record)), stamp_(stamp_of(record_.path)) {
  if (record_.size < 0 || std::ssize(record_.checksums) != ceil_divide(record_.size, kBlockBytes))
    fail(ErrorCode::InvalidFile, "the record of the file '{}' is damaged", record_.path);
  if (const Descriptor file = open_without_waiting(record_.path); file.number >= 0)
    handle_ = std::make_shared<Handle>(file.number, record_.size);
}

Digest PinnedFile::digest() const {
  return held_.owner ? digest_of_contents(held_.view) : record_.digest;
}

bool PinnedFile::is_in_place() const { return stamp_.empty() || stamp_of(record_.path) == stamp_; }

void PinnedFile::read_blocks(int64_t offset, std::span<char> into) const {
  const auto matches = [&](size_t at, std::span<char> block) {
    return checksum_of({block.data(), block.size()}) ==
           record_.checksums[(offset + at) / kBlockBytes];
  };
  const bool was_read = handle_ && handle_->read(offset, into);
  std::optional<Descriptor> successor;
  for (size_t at = 0; at < into.size(); at += kBlockBytes) {
    const std::span<char> block = into.subspan(at, std::min<size_t>(kBlockBytes, into.size() - at));
    if (was_read && matches(at, block)) continue;
    if (!successor) successor.emplace(open_without_waiting(record_.path));
    if (!read_at(successor->number, offset + at, block) || !matches(at, block)) fail_as_gone();
  }
}

void PinnedFile::fail_as_gone() const {
  fail_at({.file = record_.path}, ErrorCode::SourceGone,
          "the model must be compiled for this, but its bytes are gone: the file has changed since "
          "it was read; put the earlier one back, or load the model again");
}

Bytes PinnedFile::read(int64_t offset, int64_t count) const {
  if (held_.owner) return {held_.view.substr(offset), held_.owner};
  if (record_.size == 0) fail_as_gone();
  const int64_t start = offset / kBlockBytes * kBlockBytes;
  const int64_t length = std::min(round_up(offset + count, kBlockBytes), record_.size) - start;
  const std::shared_ptr<void> buffer = allocate_bytes(length);
  const std::span<char> blocks(static_cast<char*>(buffer.get()), length);
  read_blocks(start, blocks);
  return {std::string_view(blocks.data(), blocks.size()).substr(offset - start), buffer};
}

void PinnedFile::hold() {
  held_ = read(0, size());
  handle_.reset();
}

std::string stamp_of(const std::string& path) {
  struct stat status = {};
  return stat(path.c_str(), &status) == 0 ? stamp_of_status(status) : "";
}

}  // namespace insitu
