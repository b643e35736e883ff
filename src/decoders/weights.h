#pragma once

#include <set>

#include "decoders/stored_tensor.h"
#include "graph/builder.h"
#include "support/scratch_file.h"

namespace insitu::decoders {

struct Weight {
  /// A constant of floats, or the float32 formula that blocks of codes stand for. Products and
  /// lookups see through that formula, and read the codes.
  ValueId value;
  bool has_blocks = false;
};

/// Makes a model's tensors into values of a graph, and notes which ones have been used.
class Weights {
 public:
  Weights(Builder& builder, const StoredTensors& tensors);

  bool has(const std::string& name) const { return tensors_.contains(name); }
  /// Throws an Error that names the tensor, unless it is there with this shape.
  Weight get(const std::string& name, const std::vector<int64_t>& shape);
  /// Tensors of one shape and one type of float, along a new first dimension.
  Weight stack(int64_t count, const std::function<std::string(int64_t)>& name_of,
               const std::vector<int64_t>& shape);

  /// A tensor that is left over belongs to a layer that the graph lacks, so it is an error.
  void require_all_used() const;

 private:
  const StoredTensor& find(const std::string& name, const std::vector<int64_t>& shape);
  /// A constant for a tensor that was made from the file's bytes. It moves to a scratch file if
  /// there is one, so that a compile never holds both all of these and their packed copies.
  ValueId add_derived(const Tensor& tensor, const std::string& name);

  Builder& builder_;
  const StoredTensors& tensors_;
  std::set<std::string> used_;
  std::optional<ScratchFile> scratch_;
  int64_t scratch_used_ = 0;
};

}  // namespace insitu::decoders
