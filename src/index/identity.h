#pragma once

#include <string>
#include <unordered_map>

#include "index/index.h"

namespace insitu {

/// The structure of an index or a kernel, as a key for maps. Two are equal only if what they were
/// made from means the same, whatever names its sizes have. The bytes are not text.
struct Identity {
  std::string bytes;

  auto operator<=>(const Identity&) const = default;
};

/// Writes an Identity. Every item of varying length follows its length, so no two structures give
/// the same bytes. Axes are numbered as they are met, so it does not matter when they were made.
class IdentityWriter {
 public:
  void add(int64_t number);
  void add(const Index& index);
  void add(const Indices& indices);
  /// The axes that follow are new ones, even if they were met before.
  void forget_axes() { axes_.clear(); }

  Identity finish() { return {std::move(bytes_)}; }

 private:
  void add(const AtomNode& atom);

  std::string bytes_;
  std::unordered_map<int64_t, int64_t> axes_;
};

Identity identity_of(const Index& index);

}  // namespace insitu

template <>
struct std::hash<insitu::Identity> {
  size_t operator()(const insitu::Identity& identity) const {
    return std::hash<std::string>()(identity.bytes);
  }
};
