#include "support/scratch_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <cstdlib>

#include "support/residency.h"

namespace insitu {

std::optional<ScratchFile> ScratchFile::create(int64_t size) {
  constexpr int64_t kLeastBytes = 32 << 20;
  rlimit limit{};
  if (size < kLeastBytes || getrlimit(RLIMIT_FSIZE, &limit) != 0 ||
      limit.rlim_cur < static_cast<rlim_t>(size))
    return std::nullopt;
  // /tmp comes last, since it is often in memory.
  for (const char* folder : {const_cast<const char*>(std::getenv("TMPDIR")), "/var/tmp", "/tmp"}) {
    if (folder == nullptr) continue;
    Descriptor file(open(folder, O_TMPFILE | O_EXCL | O_RDWR | O_CLOEXEC, 0600));
    struct statvfs disk = {};
    if (fstatvfs(file.number, &disk) != 0 ||
        disk.f_bavail * disk.f_frsize / 2 <= static_cast<uint64_t>(size) ||
        ftruncate(file.number, size) != 0)
      continue;
    void* start = mmap(nullptr, size, PROT_READ, MAP_SHARED, file.number, 0);
    if (start == MAP_FAILED) continue;
    return ScratchFile(std::move(file), {start, Mapping{start, static_cast<size_t>(size), true}});
  }
  return std::nullopt;
}

std::optional<Bytes> ScratchFile::write(int64_t offset, std::string_view bytes) const {
  for (int64_t done = 0; done < std::ssize(bytes);) {
    const ssize_t count =
        pwrite(file_.number, bytes.data() + done, bytes.size() - done, offset + done);
    if (count <= 0) return std::nullopt;
    done += count;
  }
  return Bytes{{static_cast<const char*>(mapping_.get()) + offset, bytes.size()}, mapping_};
}

}  // namespace insitu
