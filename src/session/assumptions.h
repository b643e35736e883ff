#pragma once

#include <optional>
#include <span>

#include "graph/graph.h"
#include "graph/import_options.h"
#include "runtime/call.h"

/// A variant is the model read with other ImportOptions. These functions find the options that suit
/// a call, and change only what that call needs.
namespace insitu {

/// Equal for options that give the same variant of one model.
std::string variant_key(const ImportOptions& options);

/// With the values or the ranks that the reader asked for, if the arguments hold any.
std::optional<ImportOptions> with_inputs(ImportOptions options, const NeedsInputValues& needs,
                                         std::span<const Argument> arguments);

/// Calls `work`. Whenever that needs the values of inputs, `options` gets them from the arguments,
/// and it is called again.
template <typename Work>
auto with_needed_inputs(ImportOptions& options, std::span<const Argument> arguments,
                        const Work& work) {
  while (true) {
    try {
      return work();
    } catch (const NeedsInputValues& needs) {
      std::optional<ImportOptions> informed = with_inputs(options, needs, arguments);
      if (!informed) throw;
      options = std::move(*informed);
    }
  }
}

/// With a name of its own for each dimension whose extent is not that of the first of its name, if
/// there is one.
std::optional<ImportOptions> with_sizes_apart(ImportOptions options,
                                              const std::vector<Program::Port>& inputs,
                                              std::span<const Argument> arguments);

/// What a graph assumes about its sizes and its branches.
class Assumptions {
 public:
  explicit Assumptions(const Graph& graph);

  /// The graph's options, changed so that reading no longer assumes what the call broke. A guessed
  /// branch becomes the other one. Otherwise the sizes in the assumption are fixed: those that are
  /// 0 or 1, or else all. Gives nothing where they are fixed already, count a loop's trips, or
  /// are the length of a state.
  std::optional<ImportOptions> revise(ImportOptions options, const BrokenAssumption& broken) const;

  /// The first assumption about the inputs' sizes that holds at `usual` but not at `sizes`, as a
  /// call would report it.
  std::optional<BrokenAssumption> first_broken(const std::map<std::string, int64_t>& usual,
                                               const std::map<std::string, int64_t>& sizes) const;

 private:
  struct Assumption {
    Require requirement;
    Place place;
    Indices sizes;
  };

  const Assumption* find(const BrokenAssumption& broken) const;
  /// Among the graph's symbols.
  size_t position(const Index& size) const;
  void forget_after(size_t last, ImportOptions& options) const;

  std::vector<Symbol> symbols_;
  Indices growing_;  ///< The sizes along which carried tensors grow.
  std::vector<Assumption> assumptions_;
};

}  // namespace insitu
