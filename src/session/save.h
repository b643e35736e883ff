#pragma once

#include <span>
#include <string>

#include "session/compiler.h"

namespace insitu {

/// A program, and the options that its model was read with.
struct CompiledImport {
  ImportOptions import;
  const Program* program = nullptr;
};

/// Writes an artifact whole or not at all. It holds `programs`, and the further variants that
/// ordinary calls of the `roots` among them need.
///
/// An artifact cannot compile, so it must be ready for the sizes of 1 that break what its code
/// assumes, as a batch of 1 does at a Squeeze with no axes.
void save_artifact(const Compiler& compiler, std::vector<const Program*> programs,
                   std::span<const CompiledImport> roots, Reading& reading,
                   const std::string& path);

}  // namespace insitu
