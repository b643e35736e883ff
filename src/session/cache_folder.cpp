#include "session/cache_folder.h"

#include <dirent.h>
#include <fcntl.h>
#include <pwd.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <memory>
#include <optional>
#include <vector>

#include "support/error.h"
#include "support/fork.h"

namespace insitu {
namespace {

/// Each store looks at every file.
constexpr size_t kMostCacheFiles = 20'000;
constexpr std::string_view kCacheExtension = ".insitu";

std::string environment(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

std::string home_folder() {
  if (std::string home = environment("HOME"); !home.empty()) return home;
  const ForkGuard guard;
  passwd user{};
  passwd* found = nullptr;
  std::array<char, 4096> text{};
  getpwuid_r(geteuid(), &user, text.data(), text.size(), &found);
  return found != nullptr ? found->pw_dir : "";
}

/// The folder may hold a user's own files too.
bool is_cache_file(std::string_view name) {
  constexpr size_t kDigits = 2 * sizeof(Digest);
  return name.size() > kDigits + kCacheExtension.size() && name.ends_with(kCacheExtension) &&
         name.find_first_not_of("0123456789abcdef") >= kDigits;
}

std::optional<int64_t> chosen_bound() {
  const std::string text = environment("INSITU_CACHE_BYTES");
  if (text.empty()) return std::nullopt;
  int64_t bytes = -1;
  const char* end = text.data() + text.size();
  if (std::from_chars(text.data(), end, bytes).ptr != end || bytes < 0)
    fail("INSITU_CACHE_BYTES must be a count of bytes, not '{}'", text);
  return bytes;
}

struct DiskBytes {
  int64_t total = 0;  ///< Zero if the file system does not tell.
  int64_t free = 0;
};

DiskBytes disk_of(const std::string& folder) {
  struct statvfs disk = {};
  if (statvfs(folder.c_str(), &disk) != 0) return {};
  return {static_cast<int64_t>(disk.f_blocks * disk.f_frsize),
          static_cast<int64_t>(disk.f_bavail * disk.f_frsize)};
}

int64_t bytes_of_entry(const EntryFiles& entry) {
  int64_t bytes = 0;
  for (const auto& [name, size] : entry) bytes += size;
  return bytes;
}

struct CacheFile {
  std::pair<int64_t, int64_t> last_use;
  std::string name;
  int64_t size = 0;
};

std::vector<CacheFile> list_cache_files(const std::string& folder) {
  std::vector<CacheFile> files;
  const auto close = [](DIR* open) { closedir(open); };
  const std::unique_ptr<DIR, decltype(close)> listing(opendir(folder.c_str()), close);
  while (const dirent* each = listing ? readdir(listing.get()) : nullptr) {
    struct stat status = {};
    // Another process may remove a file first.
    if (!is_cache_file(each->d_name) ||
        fstatat(dirfd(listing.get()), each->d_name, &status, AT_SYMLINK_NOFOLLOW) != 0)
      continue;
    files.push_back(
        {{status.st_mtim.tv_sec, status.st_mtim.tv_nsec}, each->d_name, status.st_size});
  }
  return files;
}

}  // namespace

std::string choose_cache_folder(CacheUse use, const std::string& given) {
  if (use == CacheUse::Never) return "";
  std::string folder = given;
  if (folder.empty()) {
    folder = environment("INSITU_CACHE");
    if (folder == "off" && use == CacheUse::Default) return "";
    if (folder == "off" || folder.empty()) {
      const std::string base = environment("XDG_CACHE_HOME");
      folder = (base.empty() ? home_folder() + "/.cache" : base) + "/insitu/models";
    }
  }
  std::error_code error;
  const std::string absolute = std::filesystem::absolute(folder, error);
  return error ? folder : absolute;
}

void require_private_folder(const std::string& folder) {
  struct stat status = {};
  if (stat(folder.c_str(), &status) != 0) {
    std::filesystem::path path = folder;
    if (!path.has_filename()) path = path.parent_path();
    std::error_code error;
    std::filesystem::create_directories(path.parent_path(), error);
    if ((mkdir(folder.c_str(), 0700) != 0 && errno != EEXIST) || stat(folder.c_str(), &status) != 0)
      fail("it cannot be made: {}", error ? error.message() : std::strerror(errno));
  }
  if (!S_ISDIR(status.st_mode)) fail("it is not a folder");
  if (status.st_uid != geteuid()) fail("it belongs to another user, who could put code there");
  if ((status.st_mode & S_IWOTH) != 0)
    fail("any user may put code there, which 'chmod o-w' would stop");
}

std::string cache_file_name(const Digest& digest, std::string_view kind) {
  return fmt::format("{}.{}{}", to_hex(digest), kind, kCacheExtension);
}

InputFile open_cache_file(const std::string& path) {
  struct stat status = {};
  if (stat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) fail("'{}' is missing", path);
  utimensat(AT_FDCWD, path.c_str(), nullptr, 0);
  return InputFile(path);
}

void write_cache_file(const std::string& path, std::string_view contents) {
  // Whatever has the name is damaged, and if it is a link or a pipe it must not be written to.
  unlink(path.c_str());
  AtomicFile file(path);
  file.write(contents);
  // Checksums show a file that a crash has cut short, so nothing waits for the disk.
  file.commit(/*durable=*/false);
}

void require_room(const std::string& folder, const EntryFiles& entry) {
  const int64_t bytes = bytes_of_entry(entry);
  if (const std::optional<int64_t> bound = chosen_bound(); bound && bytes > *bound)
    fail("the model takes {} bytes, which is more than INSITU_CACHE_BYTES allows", bytes);
  int64_t missing = 0;
  for (const auto& [name, size] : entry)
    missing += access(fmt::format("{}/{}", folder, name).c_str(), F_OK) == 0 ? 0 : size;
  // The cache must not be what fills a disk.
  const auto fits = [&] {
    const DiskBytes disk = disk_of(folder);
    return disk.total == 0 || missing + missing / 4 <= disk.free;
  };
  if (fits()) return;
  trim_cache(folder, entry);
  if (!fits()) fail("the model takes {} more bytes, and its disk has too little room", missing);
}

void trim_cache(const std::string& folder, const EntryFiles& entry) {
  std::vector<CacheFile> files = list_cache_files(folder);
  int64_t held = 0;
  for (const CacheFile& file : files) held += file.size;
  // However large a model is, the default leaves room for its other variants.
  const DiskBytes disk = disk_of(folder);
  const int64_t share =
      disk.total == 0 ? int64_t{4} << 30 : std::min(disk.total / 10, (disk.free + held) / 2);
  const int64_t bound = chosen_bound().value_or(std::max(share, bytes_of_entry(entry) / 2 * 3));

  size_t count = files.size();
  std::ranges::sort(files, {}, &CacheFile::last_use);
  for (const CacheFile& file : files) {
    if (held <= bound && count <= kMostCacheFiles) break;
    if (entry.contains(file.name)) continue;
    unlink(fmt::format("{}/{}", folder, file.name).c_str());
    held -= file.size;
    --count;
  }
}

}  // namespace insitu
