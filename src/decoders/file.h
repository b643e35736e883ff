#pragma once

#include <functional>
#include <optional>
#include <string>

#include "support/file.h"

namespace insitu::decoders {

/// One of a model's files. It is read in parts, so that its header costs no more than its own size.
struct File {
  int64_t size = 0;
  /// Gives at least `count` bytes from `offset` on, which the caller knows to be in the file.
  std::function<Bytes(int64_t offset, int64_t count)> read;
  std::string name;  ///< For messages.

  static File holding(const Bytes& bytes) {
    return {std::ssize(bytes.view), [bytes](int64_t offset, int64_t count) {
              return Bytes{bytes.view.substr(offset, count), bytes.owner};
            }};
  }
};

/// Finds another file of the same model, if there is one. A checkpoint asks by a name in its
/// folder. A split GGUF file asks by the end of a name, such as "-00002-of-00003.gguf".
using FindFile = std::function<std::optional<File>(const std::string& key)>;

}  // namespace insitu::decoders
