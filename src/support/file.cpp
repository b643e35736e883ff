#include "support/file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "support/error.h"
#include "support/pages.h"
#include "support/parallel.h"
#include "support/residency.h"

namespace insitu {
namespace {

std::string name_beside(const std::string& path) {
  uint64_t random = 0;
  if (getrandom(&random, sizeof random, 0) < 0) random = static_cast<uint64_t>(gettid());
  return fmt::format("{}.insitu-{:016x}.tmp", path.substr(0, path.rfind('/') + 1), random);
}

}  // namespace

Bytes Bytes::holding(std::string contents) {
  auto owner = std::make_shared<std::string>(std::move(contents));
  return {*owner, owner};
}

Descriptor::~Descriptor() {
  if (number >= 0) close(number);
}

bool write_all(int descriptor, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = write(descriptor, bytes.data(), bytes.size());
    if (count < 0 && errno != EINTR) return false;
    if (count > 0) bytes.remove_prefix(static_cast<size_t>(count));
  }
  return true;
}

bool read_at(int descriptor, int64_t offset, std::span<char> into) {
  while (!into.empty()) {
    errno = 0;
    const ssize_t count = pread(descriptor, into.data(), into.size(), offset);
    if (count <= 0 && errno != EINTR) return false;
    offset += std::max<ssize_t>(count, 0);
    into = into.subspan(std::max<ssize_t>(count, 0));
  }
  return true;
}

InputFile::InputFile(std::string path)
    : path_(std::move(path)), descriptor_(open(path_.c_str(), O_RDONLY | O_CLOEXEC)) {
  if (descriptor_.number < 0) fail_with_errno();
}

int64_t InputFile::size() const {
  struct stat status = {};
  if (fstat(descriptor(), &status) != 0) fail_with_errno();
  return S_ISREG(status.st_mode) ? status.st_size : 0;
}

void InputFile::read_at(int64_t offset, std::span<char> into) const {
  if (!insitu::read_at(descriptor(), offset, into)) fail_with_errno();
}

Bytes InputFile::read() const {
  const int64_t length = size();
  if (length == 0) return read_to_end();
  const std::shared_ptr<void> pages = allocate_pages(length, true);
  char* start = static_cast<char*>(pages.get());
  constexpr int64_t kPieceBytes = 4 << 20;
  in_parallel((length - 1) / kPieceBytes + 1, 1, [&](size_t piece) {
    const int64_t offset = static_cast<int64_t>(piece) * kPieceBytes;
    const auto count = static_cast<size_t>(std::min(kPieceBytes, length - offset));
    read_at(offset, {start + offset, count});
  });
  return {{start, static_cast<size_t>(length)}, pages};
}

Bytes InputFile::map() const {
  const auto length = static_cast<size_t>(size());
  if (length == 0) return read_to_end();
  void* start = mmap(nullptr, length, PROT_READ, MAP_PRIVATE, descriptor(), 0);
  if (start == MAP_FAILED) fail_with_errno();
  return {{static_cast<const char*>(start), length},
          std::shared_ptr<void>(start, Mapping{start, length, true})};
}

Bytes InputFile::read_to_end() const {
  constexpr size_t kMostPipedBytes = size_t{1} << 31;
  std::string contents;
  std::array<char, 1 << 16> buffer{};
  while (const ssize_t count = ::read(descriptor(), buffer.data(), buffer.size())) {
    if (count < 0 && errno != EINTR) fail_with_errno();
    if (count > 0) contents.append(buffer.data(), static_cast<size_t>(count));
    if (contents.size() > kMostPipedBytes) fail_at({.file = path_}, "a stream may hold 2 GiB");
  }
  return Bytes::holding(std::move(contents));
}

void InputFile::fail_with_errno() const {
  const int cause = errno;
  const Place place{.file = path_};
  if (cause == 0)
    fail_at(place, ErrorCode::InvalidFile, "the file was cut short while it was read");
  const ErrorCode code = cause == ENOENT || cause == ENOTDIR ? ErrorCode::NoSuchFile
                         : cause == ENOMEM                   ? ErrorCode::OutOfMemory
                                                             : ErrorCode::FileAccess;
  fail_at(place, code, "cannot read the file: {}", std::strerror(cause));
}

AtomicFile::AtomicFile(std::string path) : path_(std::move(path)) {
  struct stat status = {};
  const bool exists = stat(path_.c_str(), &status) == 0;
  if (exists && !S_ISREG(status.st_mode)) {
    descriptor_ = open(path_.c_str(), O_WRONLY | O_CLOEXEC);
    if (descriptor_ < 0) fail_with_errno();
    return;
  }
  std::array<char, PATH_MAX> resolved{};
  target_ = realpath(path_.c_str(), resolved.data()) != nullptr ? resolved.data() : path_;

  // A file with no name leaves nothing behind if the process is killed.
  const std::string folder = target_.substr(0, target_.rfind('/') + 1) + ".";
  if (access("/proc/self/fd", F_OK) == 0) {
    descriptor_ = open(folder.c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, 0666);
  }
  if (descriptor_ < 0) {
    temporary_ = name_beside(target_);
    descriptor_ = open(temporary_.c_str(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, 0666);
  }
  if (descriptor_ < 0) fail_with_errno();
  if (exists) fchmod(descriptor_, status.st_mode & 0777);
}

AtomicFile::~AtomicFile() {
  close(descriptor_);
  if (!temporary_.empty()) unlink(temporary_.c_str());
}

void AtomicFile::write(std::string_view bytes) {
  if (!write_all(descriptor_, bytes)) fail_with_errno();
}

void AtomicFile::commit(bool durable) {
  if (target_.empty()) return;
  if (durable && fdatasync(descriptor_) != 0) fail_with_errno();
  if (temporary_.empty()) {
    temporary_ = name_beside(target_);
    const std::string self = fmt::format("/proc/self/fd/{}", descriptor_);
    if (linkat(AT_FDCWD, self.c_str(), AT_FDCWD, temporary_.c_str(), AT_SYMLINK_FOLLOW) != 0) {
      fail_with_errno();
    }
  }
  if (rename(temporary_.c_str(), target_.c_str()) != 0) fail_with_errno();
  temporary_.clear();
}

void AtomicFile::fail_with_errno() const {
  fail_at({.file = path_}, ErrorCode::FileAccess, "cannot write the file: {}",
          std::strerror(errno));
}

void write_file(const std::string& path, std::string_view contents) {
  AtomicFile file(path);
  file.write(contents);
  file.commit();
}

}  // namespace insitu
