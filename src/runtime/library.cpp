#include "runtime/library.h"

#include <dlfcn.h>
#include <gnu/lib-names.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstring>

#include "support/error.h"
#include "support/file.h"
#include "support/fork.h"

namespace insitu {
namespace {

/// `dlopen` takes a path that it has seen for the same library, and descriptors are reused. So the
/// file's inode is spelt into the path in binary, with pieces that lead nowhere.
std::string unique_path_of(int descriptor, uint64_t inode) {
  // Unlike "self", the process's number means the same to a debugger.
  std::array<char, 32> process{};
  const bool numbered = readlink("/proc/self", process.data(), process.size() - 1) > 0;
  std::string path = fmt::format("/proc/{}/fd/", numbered ? process.data() : "self");
  for (; inode != 0; inode /= 2) path += inode % 2 == 0 ? "/" : "./";
  return path + std::to_string(descriptor);
}

void unload(void* handle) {
  const ForkGuard guard;
  dlclose(handle);
}

}  // namespace

Library load_library(std::string_view shared_object) {
  const ForkGuard guard;
  // The code names no library, so libm must be in the global scope.
  [[maybe_unused]] static void* const libm = dlopen(LIBM_SO, RTLD_NOW | RTLD_GLOBAL);

  const Descriptor file(memfd_create("insitu", MFD_CLOEXEC));
  struct stat status = {};
  if (file.number < 0 || fstat(file.number, &status) != 0 ||
      !write_all(file.number, shared_object)) {
    fail("cannot load the compiled code: {}", std::strerror(errno));
  }
  void* handle = dlopen(unique_path_of(file.number, status.st_ino).c_str(), RTLD_NOW | RTLD_LOCAL);
  if (handle == nullptr) fail("cannot load the compiled code: {}", dlerror());

  Library library{reinterpret_cast<abi::Entry>(dlsym(handle, abi::kPrepareSymbol)),
                  reinterpret_cast<abi::Entry>(dlsym(handle, abi::kRunSymbol)),
                  {handle, unload}};
  if (library.prepare == nullptr || library.run == nullptr) fail("the compiled code has no entry");
  return library;
}

}  // namespace insitu
