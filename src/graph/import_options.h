#pragma once

#include <map>
#include <string>
#include <utility>
#include <vector>

#include "runtime/tensor.h"
#include "support/error.h"

namespace insitu {

/// What a reader needs besides the model.
struct ImportOptions {
  std::string entry = "main";
  std::map<std::string, int64_t> dims;      ///< Sizes to fix.
  std::map<std::string, int64_t> max_dims;  ///< Sizes to bound.
  /// Inputs to take for constants. They stay in the signature.
  std::map<std::string, Tensor> known_inputs;
};

/// The model's structure depends on the values of these inputs: read it again with them known.
class NeedsInputValues : public Error {
 public:
  NeedsInputValues(std::vector<std::string> names, std::string message, Place place)
      : Error(std::move(message), std::move(place)), inputs(std::move(names)) {}

  std::vector<std::string> inputs;
};

}  // namespace insitu
