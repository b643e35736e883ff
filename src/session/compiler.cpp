#include "session/compiler.h"

#include <set>

#include "driver/decoding.h"
#include "driver/pipeline.h"
#include "runtime/constant_pool.h"
#include "session/identity.h"

namespace insitu {

Compiler::Compiler(PinnedSource source, CompileOptions options, CacheSettings cache)
    : source_(std::move(source)),
      options_(std::move(options)),
      settings_(cache),
      cache_(cache, options_.on_warning) {
  // Whoever asks to see the passes wants them to run.
  if (!cache.folder.empty() && !options_.on_graph &&
      source_.format() != PinnedSource::Format::Artifact)
    identity_ = model_identity(source_, options_);
}

CompileOptions Compiler::options_with(const ImportOptions& import) const {
  CompileOptions options = options_;
  options.import = import;
  return options;
}

Graph Compiler::read(const ImportOptions& import, Reading& reading) const {
  return read_graph(reading.get(), options_with(import));
}

std::vector<Program> Compiler::compile(const ImportOptions& import, Reading& reading) const {
  if (!identity_) return compile_afresh(import, reading);
  const Digest key = variant_identity(*identity_, import, reading.feed());
  if (options_.on_stage) options_.on_stage("look-up");
  if (std::optional<std::vector<Program>> cached = cache_.load(key)) {
    // The entry may have been made under another name.
    const std::string name = source_.name().substr(source_.name().rfind('/') + 1);
    for (Program& program : *cached) {
      for (Program::Fault& fault : program.faults) {
        if (!fault.place.file.empty()) fault.place.file = name;
      }
    }
    return std::move(*cached);
  }
  std::vector<Program> programs = compile_afresh(import, reading);
  if (options_.on_stage) options_.on_stage("store");
  cache_.store(key, programs);
  return programs;
}

std::vector<Program> Compiler::compile_afresh(const ImportOptions& import, Reading& reading) const {
  std::vector<Program> programs;
  const auto add = [&](Graph graph, const ImportOptions& read_with) {
    Program program = compile_graph(std::move(graph), options_with(read_with));
    pool_constants(programs.emplace_back(std::move(program)).constants);
  };
  Graph graph = read(import, reading);
  std::vector<std::map<std::string, int64_t>> wanted = options_.variants;
  if (options_.carry_caches) wanted.push_back(single_step_dims(graph));
  add(std::move(graph), import);
  std::set<std::map<std::string, int64_t>> compiled = {import.dims};
  for (const std::map<std::string, int64_t>& dims : wanted) {
    ImportOptions fixed = import;
    fixed.dims.insert(dims.begin(), dims.end());
    if (compiled.insert(fixed.dims).second) add(read(fixed, reading), fixed);
  }
  return programs;
}

}  // namespace insitu
