#include "emit/backend.h"

#include <dlfcn.h>

#include <new>

#include "emit/target.h"
#include "support/error.h"
#include "support/residency.h"

namespace insitu {
namespace {

/// LLVM and the libraries that it links, with room for their constructors, which cannot fail.
constexpr size_t kBytesToLoad = size_t{256} << 20;

const Backend* load_backend() {
  if (!has_address_space(kBytesToLoad)) throw std::bad_alloc();
  // Each binary's run path leads to it.
  void* module = dlopen(INSITU_BACKEND_FILE, RTLD_NOW | RTLD_LOCAL);
  void* entry = module != nullptr ? dlsym(module, kBackendSymbol) : nullptr;
  if (entry == nullptr) fail("cannot load the code generator; install insitu again: {}", dlerror());
  return reinterpret_cast<const Backend* (*)()>(entry)();
}

}  // namespace

const Backend& backend() {
  static const Backend* const kLoaded = load_backend();
  return *kLoaded;
}

void throw_failure(const Backend::Failure& failure) {
  using Kind = Backend::Failure::Kind;
  if (failure.kind == Kind::Error) throw Error(failure.message);
  if (failure.kind == Kind::OutOfMemory) throw std::bad_alloc();
  if (failure.kind == Kind::Internal) throw InternalError(failure.message);
}

Target find_target(const std::string& triple, const std::string& cpu, int64_t threads) {
  Target target = call_backend(&Backend::find_target, triple, cpu);
  target.threads = threads;
  return target;
}

std::string link_objects(const std::vector<std::string>& objects, LinkOutput output) {
  return call_backend(&Backend::link, objects, output);
}

}  // namespace insitu
