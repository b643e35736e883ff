#pragma once

#include <atomic>
#include <condition_variable>
#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <set>

#include "driver/options.h"
#include "driver/source.h"
#include "driver/variants.h"
#include "runtime/artifact.h"
#include "runtime/variant_set.h"

namespace insitu {

/// A model that is ready to be called, from any number of threads.
///
/// It is a set of variants. Where none serves a call, because inputs decide the model's structure
/// or the call breaks an assumption, it compiles one that does. Only that call waits for it.
class Model {
 public:
  /// Compiles the source, or loads it if it is an artifact.
  Model(ModelSource source, CompileOptions options, WeightCheck check = WeightCheck::IfSmall);
  /// `programs` are what compiling the source with these options gave earlier.
  Model(ModelSource source, CompileOptions options, std::vector<Program> programs);

  const Program::Signature& signature() const;
  /// Whether there is code before the first call.
  bool is_compiled() const { return !needs_; }
  /// Those compiled so far. Throws NeedsInputValues if there are none.
  std::shared_ptr<const VariantSet> variants() const;
  /// The first of them.
  VariantSet::Variant executable() const { return variants()->all()[0]; }

  /// See `call`. Returns the variant that ran.
  VariantSet::Variant run(std::span<const Argument> arguments, std::vector<Tensor>& outputs,
                          CallOptions options = {});
  /// The same model, compiled to show each value to CallOptions::observer.
  std::shared_ptr<Model> traced();

 private:
  using Variants = std::vector<VariantSet::Variant>;

  Variants load(std::vector<Program> programs) const;
  std::shared_ptr<const VariantSet> current() const;
  /// Makes the call in the variant for `import`, or in one that follows from how that fails.
  VariantSet::Variant derive(const ImportOptions& import, std::span<const Argument> arguments,
                             std::vector<Tensor>& outputs, CallOptions& options);
  ImportOptions informed(const ImportOptions& import, const NeedsInputValues& needs,
                         std::span<const Argument> arguments) const;
  /// Compiles it if need be. Throws NeedsInputValues.
  VariantSet::Variant variant_for(const ImportOptions& import);
  void add(std::string key, Variants variants);

  ModelSource source_;
  CompileOptions options_;
  std::optional<NeedsInputValues> needs_;
  Program::Signature declared_;  ///< If there are `needs_`.
  RandomSequence random_;        ///< The variants share it.

  /// Until a variant is added, a call takes no lock, so a child of `fork` finds none held.
  std::shared_ptr<const VariantSet> initial_;
  std::atomic<bool> has_grown_ = false;

  mutable std::mutex mutex_;  ///< For all below. Never held during a compile.
  std::shared_ptr<const VariantSet> grown_;
  std::list<std::pair<std::string, Variants>> added_;  ///< By key, the oldest first.
  std::set<std::string> compiling_;
  std::condition_variable compiled_;
  std::shared_ptr<Model> traced_;
};

}  // namespace insitu
