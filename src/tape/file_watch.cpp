#include "tape/file_watch.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/resource.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <optional>
#include <span>
#include <sstream>

namespace insitu {
namespace {

/// This process's page table. It is opened for each use, since a child of `fork` has its own.
class PageMap {
 public:
  PageMap() : file_(open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC)) {}

  /// Whether a page of the range is the process's own copy, or the table cannot be read.
  bool has_own_page(uintptr_t address, size_t bytes) {
    const auto page_bytes = static_cast<uintptr_t>(getpagesize());
    const uintptr_t end = (address + bytes + page_bytes - 1) / page_bytes;
    for (uintptr_t page = address / page_bytes; page < end; page += entries_.size()) {
      const std::span some(entries_.data(), std::min<size_t>(entries_.size(), end - page));
      const auto offset = static_cast<off_t>(page * sizeof(uint64_t));
      const ssize_t count = pread(file_.number, some.data(), some.size_bytes(), offset);
      if (count != static_cast<ssize_t>(some.size_bytes())) return true;
      if (std::ranges::any_of(some, is_own)) return true;
    }
    return false;
  }

  /// A sandbox may offer a table that shows nothing, so this asks about a page that is our own.
  bool is_truthful() { return has_own_page(reinterpret_cast<uintptr_t>(this), sizeof *this); }

 private:
  static bool is_own(uint64_t entry) {
    constexpr uint64_t kPresentOrSwapped = uint64_t{3} << 62;
    constexpr uint64_t kOfFile = uint64_t{1} << 61;
    return (entry & kPresentOrSwapped) != 0 && (entry & kOfFile) == 0;
  }

  Descriptor file_;
  std::array<uint64_t, 2048> entries_{};
};

/// Names this process and counts its page faults, of which the first write to a page is one.
std::pair<pid_t, int64_t> count_faults() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return {getpid(), usage.ru_minflt + usage.ru_majflt};
}

}  // namespace

FileWatch::File::File(const std::string& path)
    : descriptor(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
  // A write through a shared mapping is dated only if it is the first since its page was saved.
  // So the pages are saved now, and a file system that never saves them is not trusted.
  struct statfs system{};
  dates_writes = fstat(descriptor.number, &first) == 0 && S_ISREG(first.st_mode) &&
                 fstatfs(descriptor.number, &system) == 0 && system.f_type != TMPFS_MAGIC &&
                 system.f_type != RAMFS_MAGIC && system.f_type != HUGETLBFS_MAGIC &&
                 fdatasync(descriptor.number) == 0;
}

bool FileWatch::File::is_unchanged() const {
  struct stat now{};
  return fstat(descriptor.number, &now) == 0 && now.st_ctim.tv_sec == first.st_ctim.tv_sec &&
         now.st_ctim.tv_nsec == first.st_ctim.tv_nsec;
}

FileWatch::FileWatch() {
  if (!PageMap().is_truthful()) return;
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    std::istringstream fields(line);
    Mapping mapping;
    char dash = 0;
    std::string access;
    std::string skipped;
    fields >> std::hex >> mapping.begin >> dash >> mapping.end >> access >> skipped >> skipped >>
        std::dec >> mapping.inode >> std::ws;
    std::getline(fields, mapping.path);
    if (access.ends_with('p') && mapping.inode != 0) mappings_.push_back(std::move(mapping));
  }
}

bool FileWatch::add(size_t number, uintptr_t address, size_t bytes) {
  const auto mapping = std::ranges::find_if(mappings_, [&](const Mapping& each) {
    return each.begin <= address && address + bytes <= each.end;
  });
  if (mapping == mappings_.end()) return false;
  const File& file = files_.try_emplace(mapping->path, mapping->path).first->second;
  // By now the path may name another file than the one that was mapped.
  if (!file.dates_writes || file.first.st_ino != mapping->inode) return false;
  if (PageMap().has_own_page(address, bytes)) return false;
  ranges_.push_back({number, address, bytes, &file});
  return true;
}

std::vector<size_t> FileWatch::changed() {
  std::vector<size_t> numbers;
  if (ranges_.empty()) return numbers;
  std::map<const File*, bool> is_unchanged;
  for (const auto& [path, file] : files_) is_unchanged[&file] = file.is_unchanged();
  // Reading the page table takes some milliseconds for each gigabyte.
  const auto faults = count_faults();
  std::optional<PageMap> pages;
  if (faults != faults_when_clean_) pages.emplace();
  for (const Range& range : ranges_) {
    if (!is_unchanged[range.file] || (pages && pages->has_own_page(range.address, range.bytes)))
      numbers.push_back(range.number);
  }
  if (numbers.empty()) faults_when_clean_ = faults;
  return numbers;
}

}  // namespace insitu
