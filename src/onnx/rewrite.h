#pragma once

#include <functional>
#include <map>
#include <string>
#include <string_view>

#include "runtime/tensor.h"
#include "support/file.h"

/// Each of these copies a serialised ModelProto, and changes only its tensors.
namespace insitu::onnx {

/// Gives at least `count` bytes from `offset` on.
using ReadAt = std::function<Bytes(int64_t offset, int64_t count)>;

/// Leaves out the elements of the large tensors, and does not read them. What a model declares can
/// then be read without holding its weights.
std::string without_weights(int64_t size, const ReadAt& read);

struct Replacement {
  Tensor elements;
  bool is_required = true;  ///< It is an error if the model has no tensor of its name.
};

/// Gives these elements to the tensors of these names, which must have their types and shapes.
std::string with_weights(std::string_view model, const std::map<std::string, Replacement>& weights);

/// Changes the location of each external data file that `locations` has.
std::string with_locations(std::string_view model,
                           const std::map<std::string, std::string>& locations);

}  // namespace insitu::onnx
