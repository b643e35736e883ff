#pragma once

#include <map>
#include <set>
#include <string>

#include "onnx/model.h"
#include "onnx/wire.h"

namespace insitu::onnx {

/// Reads the tensors of one model, wherever and however their elements are stored.
class TensorReader {
 public:
  TensorReader(std::shared_ptr<void> owner, const ExternalFiles& external, Contents contents)
      : owner_(std::move(owner)), external_(external), contents_(contents) {}

  TensorProto read(Message message);
  /// A SparseTensorProto, made dense.
  TensorProto read_sparse(Message message);
  /// Those that the tensors so far have named.
  std::vector<std::string> external_locations() const {
    return {locations_.begin(), locations_.end()};
  }

 private:
  Bytes external_bytes(const std::string& tensor, const std::map<std::string, std::string>& entries,
                       int64_t byte_count);

  std::shared_ptr<void> owner_;
  const ExternalFiles& external_;
  Contents contents_;
  std::set<std::string> locations_;
};

}  // namespace insitu::onnx
