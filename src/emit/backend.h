#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "emit/link.h"
#include "loops/ir.h"
#include "support/fork.h"
#include "target/target.h"

namespace insitu {

/// What LLVM and lld do for a compile. They are a shared module, built from emit/llvm/, so that a
/// process that only runs models never loads them.
struct Backend {
  /// The module may have a C++ library of its own, so no exception may leave it.
  struct Failure {
    enum class Kind : uint8_t { None, Error, OutOfMemory, Internal };
    Kind kind = Kind::None;
    std::string message;
  };

  enum class Form : uint8_t { Object, Assembly, LlvmIr };
  /// Some of a module's functions, to be compiled together.
  struct Batch {
    std::span<const loops::Function* const> functions;
    const loops::Module& module;
    const Target& target;
    const std::string& prefix;
    Form form = Form::Object;
  };

  Target (*find_target)(Failure&, const std::string& triple, const std::string& cpu);
  std::string (*compile)(Failure&, const Batch& batch);
  std::string (*link)(Failure&, const std::vector<std::string>& objects, LinkOutput output);
  void (*evict)();
};

/// The module's one export: a function that gives its Backend.
constexpr const char* kBackendSymbol = "insitu_backend";

/// Loads the module if need be. Throws Error if it cannot.
const Backend& backend();

/// Throws what the module caught, if anything.
void throw_failure(const Backend::Failure& failure);

template <typename Function, typename... Arguments>
auto call_backend(Function Backend::* function, const Arguments&... arguments) {
  // LLVM and lld have locks and global state of their own.
  const ForkGuard guard;
  Backend::Failure failure;
  auto result = (backend().*function)(failure, arguments...);
  throw_failure(failure);
  return result;
}

}  // namespace insitu
