#pragma once

#include <optional>
#include <vector>

#include "driver/options.h"
#include "session/cache.h"
#include "session/source.h"

namespace insitu {

/// One source with one set of options, from which any variant can be compiled, on any thread. It
/// loads no code, so the code may be for another machine.
class Compiler {
 public:
  Compiler(PinnedSource source, CompileOptions options, CacheSettings cache = {});

  const PinnedSource& source() const { return source_; }
  const CompileOptions& options() const { return options_; }

  /// The same source and cache, with other options.
  Compiler with(CompileOptions options) const { return {source_, std::move(options), settings_}; }

  /// The model as it is read with `import`. Throws NeedsInputValues.
  Graph read(const ImportOptions& import, Reading& reading) const;
  /// That graph's program, and then each further one that the options ask for, through the cache.
  /// They do not need the source any more.
  std::vector<Program> compile(const ImportOptions& import, Reading& reading) const;

 private:
  CompileOptions options_with(const ImportOptions& import) const;
  std::vector<Program> compile_afresh(const ImportOptions& import, Reading& reading) const;

  PinnedSource source_;
  CompileOptions options_;
  CacheSettings settings_;
  Cache cache_;
  std::optional<Digest> identity_;  ///< If the cache is used.
};

}  // namespace insitu
