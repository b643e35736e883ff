#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace insitu {

/// What a model declares about itself, apart from what it computes. Only ONNX declares any of it.
struct ModelInterface {
  /// A fixed size, a named one, or neither.
  struct Dimension {
    int64_t extent = -1;
    std::string name;
  };

  struct Value {
    std::string name;
    std::string kind;   ///< "tensor", "sequence", "optional" and so on, or empty if not given.
    std::string dtype;  ///< As NumPy or ml_dtypes names it, or empty if neither has it.
    bool has_shape = false;
    std::vector<Dimension> shape;
  };

  struct Property {
    std::string key;
    std::string value;
  };

  std::vector<Value> inputs;       ///< Those that have no initializer.
  std::vector<Value> overridable;  ///< Those that have one.
  std::vector<Value> outputs;      ///< Each as often as the graph lists it.
  std::string producer;
  std::string graph_name;
  std::string domain;
  std::string description;
  int64_t version = 0;
  std::vector<Property> metadata;
  std::string graph_description;
};

}  // namespace insitu
