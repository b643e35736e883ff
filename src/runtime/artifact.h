#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "runtime/program_table.h"

namespace insitu {

/// The `.insitu` format, which docs/artifacts.md lays out. Every earlier version is read too.
constexpr uint32_t kArtifactVersion = 4;

bool looks_like_artifact(std::string_view bytes);

/// Gives the artifact to `write` a piece at a time. The same variants give the same bytes.
void write_artifact(const ModelInterface& interface, std::span<const Program* const> variants,
                    const std::function<void(std::string_view)>& write);

/// Tests every checksum. `file` names the artifact in messages.
///
/// Weights that `InputFile::read` gave join the pool of constants where they lie, so `bytes` must
/// not be read again. Others stay where they are if they are aligned, and are copied otherwise.
CompiledModel read_artifact(const Bytes& bytes, const std::string& file);

}  // namespace insitu
