#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "runtime/program_table.h"

namespace insitu {

/// The `.insitu` format, which docs/artifacts.md lays out. Every earlier version is read too.
constexpr uint32_t kArtifactVersion = 4;

bool looks_like_artifact(std::string_view bytes);

/// The variants of a model for one CPU.
using CpuVariants = std::vector<const Program*>;

/// Gives the artifact to `write` a piece at a time. The same variants give the same bytes.
void write_artifact(const ModelInterface& interface, std::span<const CpuVariants> cpus,
                    const std::function<void(std::string_view)>& write);

/// What an artifact holds for this machine.
struct LoadedArtifact : CompiledModel {
  std::vector<std::string> other_cpus;  ///< Those whose code was left in it.
};

/// Takes the code that `best_for_host` chooses, with the weights that it uses, and tests their
/// checksums. `file` names the artifact in messages.
///
/// Weights that `InputFile::read` gave join the pool of constants where they lie, so `bytes` must
/// not be read again. Others stay where they are if they are aligned, and are copied otherwise.
LoadedArtifact read_artifact(const Bytes& bytes, const std::string& file);

/// The same, into the process's own memory. The weights of other CPUs are not read at all.
LoadedArtifact read_artifact(const InputFile& file);

}  // namespace insitu
