#pragma once

#include <memory>
#include <mutex>
#include <optional>

#include "runtime/ragged_batch.h"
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
  /// See `call_many`. The first batch compiles the joined kernels, unless the options had them
  /// compiled at once. `feeds` has one for each call, or none.
  void run_many(std::span<BatchedCall> calls, std::span<const OnnxFeed> feeds = {});
  /// The model with its joined kernels, if a batch has had them compiled, and otherwise itself.
  const Session& fullest() const;
  /// Writes an artifact of `variants`, and of those that ordinary calls need. See `save_artifact`.
  void save(const std::string& path) const;
  /// The same model, compiled to show each value to CallOptions::observer.
  std::shared_ptr<Session> traced();

 private:
  /// A call that no loaded variant serves.
  struct Request {
    std::span<const Argument> arguments;
    CallOptions& options;
    const VariantSet::Attempt& attempt;
    Reading reading;
  };

  explicit Session(Compiler compiler);

  /// Tries variants for a call until one serves, and gives that one.
  VariantSet::Variant choose(std::span<const Argument> arguments, CallOptions& options,
                             const OnnxFeed& feed, const VariantSet::Attempt& attempt);
  /// The session that runs ragged batches.
  Session& ragged();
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

  mutable std::mutex twins_mutex_;  ///< For the same model compiled in other ways.
  std::shared_ptr<Session> traced_;
  std::unique_ptr<Session> ragged_;
  std::atomic<bool> cannot_join_ = false;
};

}  // namespace insitu
