#pragma once

#include <map>
#include <string>
#include <vector>

#include "decoders/encodings.h"
#include "decoders/file.h"

namespace insitu::decoders {

/// Where a file has a tensor.
struct StoredTensor {
  std::string name;
  File file;
  /// Null for a type that insitu cannot read, which is a fault only if the tensor is used.
  const Encoding* encoding = nullptr;
  std::string type_name;
  std::vector<int64_t> shape;  ///< The dimension along which the weights are neighbours is last.
  int64_t offset = 0;

  /// Throws an Error that names the tensor, if no tensor can have its shape and encoding.
  int64_t byte_count() const;
  Bytes read() const;
  /// Throws an Error that names the file and the tensor, and goes on with `problem`.
  [[noreturn]] void fail(const std::string& problem) const;
};

using StoredTensors = std::map<std::string, StoredTensor>;

/// Adds the tensors of one file. Each must lie within the file, apart from the others, and have a
/// name of its own.
void add_tensors(StoredTensors& all, std::vector<StoredTensor> of_file);

}  // namespace insitu::decoders
