#include "runtime/artifact.h"

#include "fuzz.h"
#include "runtime/artifact_directory.h"
#include "runtime/program_table.h"

/// Checksums would stop almost every mutation, so what is no artifact is read as a bare table, or
/// after a "D" as a bare directory.
void fuzz(std::string_view bytes) {
  using namespace insitu;
  const auto no_constant = [](int64_t /*size*/) { return Bytes(); };
  if (bytes.starts_with('D')) {
    decode_directory(bytes.substr(1));
    return;
  }
  const CompiledModel model = looks_like_artifact(bytes)
                                  ? CompiledModel(read_artifact({bytes}, "fuzz"))
                                  : decode_programs(bytes, kArtifactVersion, no_constant);
  for (const Program& program : model.variants) {
    const std::vector<int64_t> sizes(program.sizes.size(), 3);
    for (const Program::Step& step : program.steps) step.flops.evaluate(sizes);
    for (const Program::Carry& carry : program.carries) carry.bytes.evaluate(sizes);
  }
}
