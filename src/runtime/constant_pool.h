#pragma once

#include <optional>
#include <span>
#include <string_view>

#include "runtime/program.h"

namespace insitu {

/// Reads only a few places of a constant, so those that it finds alike must be compared whole.
struct SampleHash {
  size_t operator()(std::string_view bytes) const;
};

/// Points each of a program's constants at aligned memory of the process's pool, and lets go of its
/// old owner. One that has pages of its own stays where it is.
///
/// The pool holds equal bytes once, for as long as any program uses them. So the variants of a
/// model share their weights, as do the files that an exporter cuts one model into.
void pool_constants(std::span<Bytes> constants);

/// Gives a part of what `allocate_pages` gave an owner of its own, with which its pages go back to
/// the system. Another part may keep the rest for long.
Bytes part_of_pages(const Bytes& part);

/// The pool's copy of these bytes, if it has one.
std::optional<Bytes> find_pooled(std::string_view bytes);

}  // namespace insitu
