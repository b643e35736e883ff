#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "runtime/program.h"

namespace insitu {

/// The `.insitu` format, which docs/artifacts.md lays out. Every earlier version is read too.
constexpr uint32_t kArtifactVersion = 2;

bool looks_like_artifact(std::string_view bytes);

/// Gives the artifact to `write` a piece at a time. The same variants give the same bytes.
void write_artifact(std::span<const Program* const> variants,
                    const std::function<void(std::string_view)>& write);
/// Replaces the file whole, or not at all.
void save_artifact(std::span<const Program* const> variants, const std::string& path);

/// Testing the weights' checksum reads them all, which a quick load cannot afford if they are
/// large.
enum class WeightCheck : uint8_t { IfSmall, Always };

/// The variants point into `bytes` and share their owner. `file` names them in messages.
std::vector<Program> read_artifact(const Bytes& bytes, const std::string& file, WeightCheck check);

}  // namespace insitu
