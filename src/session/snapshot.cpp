#include "session/snapshot.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>

#include "support/arithmetic.h"
#include "support/pages.h"
#include "support/parallel.h"
#include "support/residency.h"

namespace insitu {
namespace {

constexpr int64_t kLeastScratchBytes = 32 << 20;
constexpr int64_t kCopiedPieceBytes = 1 << 20;
constexpr int64_t kFileAlignment = 4096;

struct CopiedPiece {
  const PinnedFile* file = nullptr;
  int64_t from = 0;
  int64_t to = 0;

  Bytes read() const { return file->read(from, std::min(kCopiedPieceBytes, file->size() - from)); }
};

/// A file with no name on a disk that it will leave at least half as free, or else -1.
Descriptor open_scratch_file(int64_t size) {
  rlimit limit{};
  if (getrlimit(RLIMIT_FSIZE, &limit) != 0 || limit.rlim_cur < static_cast<rlim_t>(size))
    return Descriptor(-1);
  // /tmp comes last, since it is often in memory.
  for (const char* folder : {const_cast<const char*>(std::getenv("TMPDIR")), "/var/tmp", "/tmp"}) {
    if (folder == nullptr) continue;
    Descriptor file(open(folder, O_TMPFILE | O_EXCL | O_RDWR | O_CLOEXEC, 0600));
    struct statvfs disk = {};
    if (fstatvfs(file.number, &disk) == 0 &&
        disk.f_bavail * disk.f_frsize / 2 > static_cast<uint64_t>(size))
      return file;
  }
  return Descriptor(-1);
}

/// Null if the system gives no such file.
std::shared_ptr<void> copy_to_scratch_file(std::span<const CopiedPiece> pieces, int64_t size) {
  const Descriptor file = open_scratch_file(size);
  std::atomic<bool> is_whole = file.number >= 0;
  in_parallel(pieces.size(), 2, [&](size_t i) {
    if (!is_whole) return;
    const Bytes bytes = pieces[i].read();
    if (pwrite(file.number, bytes.view.data(), bytes.view.size(), pieces[i].to) !=
        std::ssize(bytes.view))
      is_whole = false;
  });
  void* start = is_whole ? mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file.number, 0) : MAP_FAILED;
  if (start == MAP_FAILED) return nullptr;
  return {start, Mapping{start, static_cast<size_t>(size), true}};
}

std::shared_ptr<void> copy_to_memory(std::span<const CopiedPiece> pieces, int64_t size) {
  const std::shared_ptr<void> pages = allocate_pages(size, true);
  in_parallel(pieces.size(), 2, [&](size_t i) {
    std::ranges::copy(pieces[i].read().view, static_cast<char*>(pages.get()) + pieces[i].to);
  });
  // The pool would take a weight in plain pages for their only user, and keep them all.
  return {pages.get(), [pages](void*) {}};
}

}  // namespace

std::vector<Bytes> take_snapshot(std::span<const PinnedFile* const> files) {
  std::vector<Bytes> contents(files.size());
  std::vector<int64_t> starts(files.size());
  std::vector<CopiedPiece> pieces;
  int64_t size = 0;
  for (size_t i = 0; i < files.size(); ++i) {
    if (files[i]->record() == nullptr || files[i]->size() == 0) {
      contents[i] = files[i]->read(0, files[i]->size());
      continue;
    }
    starts[i] = round_up(size, kFileAlignment);
    size = starts[i] + files[i]->size();
    for (int64_t from = 0; from < files[i]->size(); from += kCopiedPieceBytes)
      pieces.push_back({files[i], from, starts[i] + from});
  }
  if (pieces.empty()) return contents;
  std::shared_ptr<void> copy =
      size < kLeastScratchBytes ? nullptr : copy_to_scratch_file(pieces, size);
  if (!copy) copy = copy_to_memory(pieces, size);
  for (size_t i = 0; i < files.size(); ++i) {
    if (contents[i].owner) continue;
    contents[i] = {
        {static_cast<char*>(copy.get()) + starts[i], static_cast<size_t>(files[i]->size())}, copy};
  }
  return contents;
}

}  // namespace insitu
