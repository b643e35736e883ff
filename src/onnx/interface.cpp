#include "onnx/interface.h"

#include <set>

#include "onnx/import.h"

namespace insitu::onnx {
namespace {

OnnxInterface::Tensor declared_tensor(const ValueInfo& info) {
  OnnxInterface::Tensor tensor{info.name, dtype_of(info.element_type).value_or(DType::F32)};
  for (const Dimension& dimension : info.shape.value_or(std::vector<Dimension>())) {
    tensor.dim_names.push_back(dimension.value ? "" : size_name(info, tensor.shape.size()));
    tensor.shape.push_back(dimension.value.value_or(-1));
  }
  return tensor;
}

}  // namespace

DType declared_dtype(const ValueInfo& info, const char* role) {
  if (info.kind.empty()) fail("the {} '{}' has no type", role, info.name);
  const std::optional<DType> dtype = dtype_of(info.element_type);
  if (!dtype) {
    fail("the {} '{}' has the type {}, which is not supported", role, info.name,
         info.kind == "tensor" ? element_type_name(info.element_type) : info.kind);
  }
  return *dtype;
}

std::string size_name(const ValueInfo& info, size_t axis) {
  const std::string name = info.shape ? info.shape->at(axis).name : "";
  // Exporters write these for any size, and do not mean that two such are equal.
  const bool unnamed = name.empty() || name == "?" || name == "*" || name == "-1" || name == "None";
  return unnamed ? fmt::format("{}_dim{}", info.name, axis) : name;
}

}  // namespace insitu::onnx

namespace insitu {

OnnxInterface read_onnx_interface(std::span<const std::byte> bytes) {
  const Bytes borrowed{{reinterpret_cast<const char*>(bytes.data()), bytes.size()}};
  const onnx::ModelProto model = onnx::read_model(borrowed, "", onnx::Contents::Skip);
  OnnxInterface interface{.external_files = model.external_files,
                          .producer = model.producer,
                          .graph_name = model.graph.name,
                          .domain = model.domain,
                          .description = model.description,
                          .version = model.version,
                          .metadata = model.metadata};
  std::set<std::string> initializers;
  for (const onnx::TensorProto& tensor : model.graph.initializers) initializers.insert(tensor.name);
  for (const onnx::ValueInfo& input : model.graph.inputs) {
    if (!initializers.contains(input.name))
      interface.inputs.push_back(onnx::declared_tensor(input));
  }
  std::set<std::string> seen;
  for (const onnx::ValueInfo& output : model.graph.outputs) {
    interface.listed_outputs.push_back(output.name);
    if (seen.insert(output.name).second) interface.outputs.push_back(onnx::declared_tensor(output));
  }
  return interface;
}

}  // namespace insitu
