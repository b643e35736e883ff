#pragma once

#include <memory>
#include <mutex>
#include <optional>

#include "session/compiler.h"
#include "session/variant_table.h"

namespace insitu {

/// A model that is ready to be called, from any number of threads. It is the one owner of the
/// model's source, options, variants and cache; Python and the command are faces on it.
///
/// Where no variant serves a call, because inputs decide the model's structure or the call breaks
/// an assumption, it compiles one that does. Only that call waits for it.
class Session {
 public:
  /// Compiles the source, or loads it if it is an artifact.
  Session(PinnedSource source, CompileOptions options, CacheSettings cache = {});
  /// `programs` are what the same source and options gave earlier.
  Session(PinnedSource source, CompileOptions options, std::vector<Program> programs);

  const PinnedSource& source() const { return compiler_.source(); }
  const Program::Signature& signature() const;
  /// Whether there is code before the first call.
  bool is_compiled() const { return !needs_; }
  /// Those compiled so far for calls with no feed. Throws NeedsInputValues if there are none.
  std::shared_ptr<const VariantSet> variants() const;
  /// The first of them.
  VariantSet::Variant executable() const { return variants()->all()[0]; }

  /// See `call`. Returns the variant that ran.
  VariantSet::Variant run(std::span<const Argument> arguments, std::vector<Tensor>& outputs,
                          CallOptions options = {}, const OnnxFeed& feed = {});
  /// Writes an artifact of `variants`, and of those that ordinary calls need. See `save_artifact`.
  void save(const std::string& path) const;
  /// The same model, compiled to show each value to CallOptions::observer.
  std::shared_ptr<Session> traced();

 private:
  /// A call that no loaded variant serves.
  struct Request {
    std::span<const Argument> arguments;
    std::vector<Tensor>& outputs;
    CallOptions& options;
    Reading reading;
  };

  VariantTable::Variants load_initial();
  VariantTable::Variants load(std::vector<Program> programs) const;
  /// Makes the call in the variant for `import`, or in one that follows from how that fails.
  VariantSet::Variant derive(const ImportOptions& import, Request& request);
  ImportOptions informed(const ImportOptions& import, const NeedsInputValues& needs,
                         const Request& request) const;
  /// Compiles it if need be. Throws NeedsInputValues.
  VariantSet::Variant variant_for(const ImportOptions& import, Reading& reading);

  const Compiler compiler_;
  std::optional<NeedsInputValues> needs_;
  Program::Signature declared_;  ///< If there are `needs_`.
  VariantTable table_;
  RandomSequence random_;  ///< The variants share it.

  std::mutex traced_mutex_;
  std::shared_ptr<Session> traced_;
};

}  // namespace insitu
