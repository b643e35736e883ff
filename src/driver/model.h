#pragma once

#include <list>
#include <memory>
#include <mutex>
#include <optional>

#include "driver/options.h"
#include "driver/source.h"
#include "runtime/artifact.h"
#include "runtime/call.h"

namespace insitu {

/// A model that is ready to be called, from any number of threads.
///
/// Usually that is one Executable. But where the values of inputs decide the model's structure, or
/// the sizes of a call break an assumption, it compiles a variant for that call and keeps it.
class Model {
 public:
  /// Compiles the source, or loads it if it is an artifact.
  Model(ModelSource source, CompileOptions options, WeightCheck check = WeightCheck::IfSmall);
  /// `program` is what compiling the source with these options gave earlier.
  Model(ModelSource source, CompileOptions options, Program program);

  const Program::Signature& signature() const;
  /// Whether there is code before the first call.
  bool is_compiled() const { return executable_ != nullptr; }
  /// Throws NeedsInputValues unless `is_compiled`.
  const std::shared_ptr<const Executable>& executable() const;

  /// See `call`. Returns the executable that ran.
  std::shared_ptr<const Executable> run(std::span<const Argument> arguments,
                                        std::vector<Tensor>& outputs, CallOptions options = {});
  /// The same model, compiled to show each value to CallOptions::observer.
  std::shared_ptr<Model> traced();

 private:
  void load(Program program);
  std::shared_ptr<Model> variant_for_values(std::span<const Argument> arguments);
  /// Null if no size is left to fix.
  std::shared_ptr<Model> variant_for_sizes(std::span<const Argument> arguments);
  std::shared_ptr<Model> variant(const std::string& key,
                                 const std::function<void(CompileOptions&)>& adjust);

  ModelSource source_;
  CompileOptions options_;
  std::shared_ptr<const Executable> executable_;
  std::optional<NeedsInputValues> needs_;
  Program::Signature declared_;  ///< While there is no executable.

  RandomSequence random_;  ///< Its variants share it.

  std::mutex variants_mutex_;
  std::list<std::pair<std::string, std::shared_ptr<Model>>> variants_;  ///< Last used first.
};

}  // namespace insitu
