#include <lld/Common/Driver.h>
#include <llvm/Support/raw_ostream.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <list>
#include <mutex>
#include <new>

#include "emit/llvm/parts.h"
#include "support/error.h"
#include "support/file.h"
#include "support/residency.h"

LLD_HAS_DRIVER(elf)

namespace insitu::llvm_backend {
namespace {

/// More than lld takes, beside a few copies of the objects. It could not recover from a shortage.
constexpr size_t kBytesToLink = size_t{32} << 20;

/// A private place for lld's output, which it insists on renaming into a real folder.
class LinkFolder {
 public:
  LinkFolder() {
    for (const char* parent :
         {const_cast<const char*>(std::getenv("TMPDIR")), "/tmp", "/dev/shm"}) {
      if (parent == nullptr) continue;
      path_ = std::string(parent) + "/insitu-XXXXXX";
      if (mkdtemp(path_.data()) != nullptr) return;
    }
    fail("cannot make a temporary folder to link in: {}", std::strerror(errno));
  }
  LinkFolder(const LinkFolder&) = delete;
  LinkFolder& operator=(const LinkFolder&) = delete;
  ~LinkFolder() {
    unlink(output().c_str());
    rmdir(path_.c_str());
  }

  std::string output() const { return path_ + "/linked"; }

 private:
  std::string path_;
};

void run_lld(const std::vector<std::string>& arguments) {
  std::vector<const char*> argv;
  argv.reserve(arguments.size());
  for (const std::string& argument : arguments) argv.push_back(argument.c_str());
  std::string messages;
  llvm::raw_string_ostream stream(messages);

  static std::mutex lld_has_global_state;
  const std::lock_guard lock(lld_has_global_state);
  if (lld::lldMain(argv, stream, stream, {{lld::Gnu, &lld::elf::link}}).retCode == 0) return;
  for (const int cause : {ENOSPC, EDQUOT, EFBIG}) {
    if (messages.find(std::strerror(cause)) != std::string::npos) {
      fail("cannot write the linked code to a temporary file: {}", std::strerror(cause));
    }
  }
  throw InternalError("linking failed: " + messages);
}

}  // namespace

std::string link(const std::vector<std::string>& objects, LinkOutput output) {
  size_t bytes = kBytesToLink;
  for (const std::string& object : objects) bytes += 4 * object.size();
  if (!has_address_space(bytes)) throw std::bad_alloc();
  const LinkFolder folder;
  // With one thread lld starts none, so the process can still fork.
  std::vector<std::string> arguments = {"ld.lld", "--threads=1", "--no-mmap-output-file", "-o",
                                        folder.output()};
  if (output == LinkOutput::SharedObject) {
    arguments.insert(arguments.end(), {"-shared", "-Bsymbolic", "-z", "now", "-z", "noexecstack"});
  } else {
    arguments.emplace_back("--relocatable");
  }
  std::list<Descriptor> files;
  for (const std::string& object : objects) {
    const int file = files.emplace_back(memfd_create("object", MFD_CLOEXEC)).number;
    if (file < 0 || !write_all(file, object)) fail("cannot link: {}", std::strerror(errno));
    arguments.push_back(fmt::format("/proc/self/fd/{}", file));
  }
  run_lld(arguments);
  return std::string(map_file(folder.output()).view);
}

}  // namespace insitu::llvm_backend
