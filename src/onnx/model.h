#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "runtime/tensor.h"
#include "support/file.h"

/// The parts of ONNX's protobuf messages that decide what a model computes, as plain data.
namespace insitu::onnx {

constexpr int64_t kNewestOpset = 27;
constexpr size_t kMaxRank = 32;
/// Of subgraphs, and of calls of local functions.
constexpr int kMaxNesting = 64;

/// The dtype for a TensorProto.DataType, unless it is one that insitu lacks.
std::optional<DType> dtype_of(int64_t element_type);
std::string element_type_name(int64_t element_type);

struct TensorProto {
  std::string name;
  int64_t element_type = 0;
  std::optional<Tensor> tensor;  ///< Empty if skipped, or of a type that is not supported.
  /// For a type of under 8 bits, whose `tensor` is a vector of packed bytes.
  std::vector<int64_t> packed_shape;
};

/// A fixed size, a named one, or neither.
struct Dimension {
  std::optional<int64_t> value;
  std::string name;
};

struct ValueInfo {
  std::string name;
  std::string kind;  ///< "tensor", "sequence", "map" and so on, or empty if no type is given.
  int64_t element_type = 0;
  std::optional<std::vector<Dimension>> shape;
};

struct GraphProto;

/// In a function's body, stands for the caller's attribute of this name.
struct AttributeReference {
  std::string name;
};

/// Holds monostate for the kinds that no supported operator has.
using Attribute = std::variant<std::monostate, float, int64_t, std::string, TensorProto,
                               std::shared_ptr<const GraphProto>, std::vector<float>,
                               std::vector<int64_t>, std::vector<std::string>, AttributeReference>;
using Attributes = std::map<std::string, Attribute>;

struct NodeProto {
  std::string name;
  std::string domain;
  std::string op_type;
  std::string overload;
  std::vector<std::string> inputs;  ///< An empty name leaves an optional input or output out.
  std::vector<std::string> outputs;
  Attributes attributes;
};

struct GraphProto {
  std::string name;
  std::string description;
  std::vector<NodeProto> nodes;
  std::vector<TensorProto> initializers;
  std::vector<ValueInfo> inputs;
  std::vector<ValueInfo> outputs;
};

/// The version of each domain. The default domain is the empty one.
using Opsets = std::map<std::string, int64_t>;

struct FunctionProto {
  std::string domain;
  std::string name;
  std::string overload;
  GraphProto body;
  std::vector<std::string> attribute_names;
  Attributes defaults;
  Opsets opsets;
};

struct ModelProto {
  GraphProto graph;
  Opsets opsets;
  std::vector<FunctionProto> functions;
  std::vector<std::string> external_files;
  std::string producer;
  std::string domain;
  std::string description;
  int64_t version = 0;
  std::map<std::string, std::string> metadata;
};

/// Which tensors' elements are read. `Scalars` is those of one element that the model itself holds.
enum class Contents : uint8_t { Read, Scalars, Skip };

/// The contents of a model's external data files, by the locations that it gives them.
using ExternalFiles = std::map<std::string, Bytes>;

/// Raw tensors are not copied.
ModelProto read_model(const Bytes& bytes, const ExternalFiles& external, Contents contents);

}  // namespace insitu::onnx
