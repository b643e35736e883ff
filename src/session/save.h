#pragma once

#include <span>
#include <string>

#include "session/compiler.h"

namespace insitu {

/// A program, and the options that its model was read with.
struct CompiledImport {
  ImportOptions import;
  const Program* program = nullptr;
  bool is_root =
      true;  ///< It is no revision of another, made for calls that broke its assumptions.
};

/// Writes an artifact whole or not at all. It holds `programs`, and the further variants that
/// ordinary calls of the roots among `imports` need. For each other CPU that the options name, it
/// holds the same again, compiled from `imports`.
///
/// An artifact cannot compile, so it must be ready for the sizes of 1 that break what its code
/// assumes, as a batch of 1 does at a Squeeze with no axes.
void save_artifact(const Compiler& compiler, std::vector<const Program*> programs,
                   std::span<const CompiledImport> imports, Reading& reading,
                   const std::string& path);

}  // namespace insitu
