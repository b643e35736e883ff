#pragma once

#include <optional>
#include <string_view>

#include "runtime/program.h"

namespace insitu {

/// Reads only a few places of a constant, so those that it finds alike must be compared whole.
struct SampleHash {
  size_t operator()(std::string_view bytes) const;
};

/// Whether a file that constants lie in may change, as a user's may, or not, as the cache's.
enum class FilePages : uint8_t { Changing, Lasting };

/// Points each constant at aligned memory of the process's pool, and lets go of its old owner. A
/// large one stays where it is if that is pages of its own or of a lasting file.
///
/// The pool holds equal bytes once, for as long as any program uses them. So the variants of a
/// model share their weights, as do the files that an exporter cuts one model into.
void pool_constants(Program& program, FilePages files = FilePages::Changing);

/// The pool's copy of these bytes, if it has one.
std::optional<Bytes> find_pooled(std::string_view bytes);

/// Pools the constants of a program that was read from an artifact, and copies the rest of it.
void detach_from_file(Program& program, FilePages files);

}  // namespace insitu
