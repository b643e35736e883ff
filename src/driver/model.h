#pragma once

#include <list>
#include <memory>
#include <mutex>
#include <optional>

#include "driver/options.h"
#include "driver/source.h"
#include "driver/variants.h"
#include "runtime/artifact.h"
#include "runtime/call.h"

namespace insitu {

/// A model that is ready to be called, from any number of threads.
///
/// Usually that is one Executable. But where inputs decide the model's structure, or a call breaks
/// an assumption, it compiles a variant for that call and keeps it. A variant is a Model too.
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
  std::shared_ptr<Model> variant_for_inputs(std::span<const Argument> arguments);
  std::shared_ptr<Model> variant_for_names(const SizeConflict& conflict,
                                           std::span<const Argument> arguments);
  std::shared_ptr<Model> variant_without(const BrokenAssumption& broken,
                                         std::span<const Argument> arguments);
  /// Why this call cannot move to a variant, or null if it can.
  const char* obstacle(bool has_run, std::span<const Argument> arguments) const;
  const Assumptions& assumptions();
  std::shared_ptr<Model> variant(const ImportOptions& import);
  std::shared_ptr<Model> variant(const std::string& key,
                                 const std::function<void(CompileOptions&)>& adjust);

  ModelSource source_;
  CompileOptions options_;
  std::shared_ptr<const Executable> executable_;
  std::optional<NeedsInputValues> needs_;
  Program::Signature declared_;  ///< While there is no executable.

  RandomSequence random_;  ///< Its variants share it.

  std::mutex variants_mutex_;
  std::optional<Assumptions> assumptions_;  ///< Read when a call first breaks one.
  std::list<std::pair<std::string, std::shared_ptr<Model>>> variants_;  ///< Last used first.
};

}  // namespace insitu
