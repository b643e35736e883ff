#include "session/snapshot.h"

#include <algorithm>
#include <atomic>

#include "support/arithmetic.h"
#include "support/pages.h"
#include "support/parallel.h"
#include "support/scratch_file.h"

namespace insitu {
namespace {

constexpr int64_t kCopiedPieceBytes = 1 << 20;
constexpr int64_t kFileAlignment = 4096;

struct CopiedPiece {
  const PinnedFile* file = nullptr;
  int64_t from = 0;
  int64_t to = 0;

  Bytes read() const { return file->read(from, std::min(kCopiedPieceBytes, file->size() - from)); }
};

/// Null if the system gives no such file.
std::shared_ptr<void> copy_to_scratch_file(std::span<const CopiedPiece> pieces, int64_t size) {
  const std::optional<ScratchFile> file = ScratchFile::create(size);
  if (!file) return nullptr;
  std::atomic<bool> is_whole = true;
  in_parallel(pieces.size(), 2, [&](size_t i) {
    if (is_whole && !file->write(pieces[i].to, pieces[i].read().view)) is_whole = false;
  });
  return is_whole ? file->mapping() : nullptr;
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
  std::shared_ptr<void> copy = copy_to_scratch_file(pieces, size);
  if (!copy) copy = copy_to_memory(pieces, size);
  for (size_t i = 0; i < files.size(); ++i) {
    if (contents[i].owner) continue;
    contents[i] = {
        {static_cast<char*>(copy.get()) + starts[i], static_cast<size_t>(files[i]->size())}, copy};
  }
  return contents;
}

}  // namespace insitu
