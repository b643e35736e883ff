#include <llvm/Support/ErrorHandling.h>
#include <llvm/Support/TargetSelect.h>

#include <new>

#include "emit/llvm/parts.h"
#include "support/error.h"
#include "support/residency.h"

namespace insitu::llvm_backend {
namespace {

template <auto kFunction, typename... Arguments>
auto catching(Backend::Failure& failure, Arguments... arguments)
    -> decltype(kFunction(arguments...)) {
  using Kind = Backend::Failure::Kind;
  try {
    try {
      return kFunction(arguments...);
    } catch (const Error& error) {
      failure = {Kind::Error, error.what()};
    } catch (const std::logic_error& error) {
      const std::string_view label = "internal error: ";
      const std::string_view text = error.what();
      failure = {Kind::Internal,
                 std::string(text.substr(text.starts_with(label) ? label.size() : 0))};
    } catch (const std::runtime_error& error) {
      failure = {Kind::Internal, error.what()};
    }
  } catch (const std::bad_alloc&) {
    failure.kind = Kind::OutOfMemory;
  }
  return {};
}

/// LLVM is either a library of its own or a part of this module.
void evict() {
  evict_library_pages(reinterpret_cast<const void*>(&LLVMInitializeX86Target));
  evict_library_pages(reinterpret_cast<const void*>(&evict));
}

void set_up_llvm() {
  // The default handlers end the process.
  llvm::install_fatal_error_handler([](void*, const char* reason, bool) {
    throw InternalError(fmt::format("LLVM failed: {}", reason));
  });
  llvm::install_bad_alloc_error_handler([](void*, const char*, bool) { throw std::bad_alloc(); });
  LLVMInitializeX86TargetInfo();
  LLVMInitializeX86Target();
  LLVMInitializeX86TargetMC();
  LLVMInitializeX86AsmPrinter();
  LLVMInitializeX86AsmParser();
  LLVMInitializeAArch64TargetInfo();
  LLVMInitializeAArch64Target();
  LLVMInitializeAArch64TargetMC();
  LLVMInitializeAArch64AsmPrinter();
  LLVMInitializeAArch64AsmParser();
}

}  // namespace

extern "C" __attribute__((visibility("default"))) const Backend* insitu_backend() {
  static const Backend kBackend{catching<find_target, const std::string&, const std::string&>,
                                catching<compile, const Backend::Batch&>,
                                catching<link, const std::vector<std::string>&, LinkOutput>, evict};
  set_up_llvm();
  return &kBackend;
}

}  // namespace insitu::llvm_backend
