#include "onnx/interface.h"

#include <set>

#include "onnx/import.h"
#include "onnx/narrow.h"
#include "onnx/wire.h"

namespace insitu::onnx {
namespace {

/// A tensor of a narrow type passes as its codes.
std::optional<DType> passed_dtype(const ValueInfo& info) {
  const bool is_narrow = info.kind == "tensor" && find_narrow_type(info.element_type) != nullptr;
  return is_narrow ? DType::U8 : dtype_of(info.element_type);
}

OnnxInterface::Tensor declared_tensor(const ValueInfo& info) {
  OnnxInterface::Tensor tensor{info.name, passed_dtype(info).value_or(DType::F32)};
  for (const Dimension& dimension : info.shape.value_or(std::vector<Dimension>())) {
    tensor.dim_names.push_back(dimension.value ? "" : size_name(info, tensor.shape.size()));
    tensor.shape.push_back(dimension.value.value_or(-1));
  }
  return tensor;
}

std::string graph_description(Message model) {
  constexpr uint32_t kGraph = 7;
  constexpr uint32_t kDocString = 10;
  try {
    if (!model.seek(kGraph)) return "";
    Message graph = model.message();
    return graph.seek(kDocString) ? graph.text() : "";
  } catch (const protozero::exception&) {
    fail("the file is damaged, or is not an ONNX model");
  }
}

}  // namespace

DType declared_dtype(const ValueInfo& info, const char* role) {
  if (info.kind.empty()) fail("the {} '{}' has no type", role, info.name);
  static const std::set<std::string> kinds = {"tensor", "sequence", "optional",
                                              "optional sequence"};
  const std::optional<DType> dtype = passed_dtype(info);
  if (!dtype || !kinds.contains(info.kind)) {
    fail("the {} '{}' has the type {}, which is not supported", role, info.name,
         kinds.contains(info.kind) ? element_type_name(info.element_type) : info.kind);
  }
  return *dtype;
}

std::string size_name(const ValueInfo& info, size_t axis) {
  const std::string name = info.shape ? info.shape->at(axis).name : "";
  // Exporters write these for any size, and do not mean that two such are equal.
  const bool unnamed = name.empty() || name == "?" || name == "*" || name == "-1" || name == "None";
  return unnamed ? fmt::format("{}_dim{}", info.name, axis) : name;
}

std::string element_name(const std::string& sequence, size_t position) {
  return fmt::format("{}[{}]", sequence, position);
}

std::vector<ValueInfo> fed_tensors(const ValueInfo& input, const std::vector<int64_t>& ranks) {
  const bool is_sequence = input.kind.ends_with("sequence");
  std::vector<ValueInfo> tensors;
  for (const size_t rank : ranks) {
    ValueInfo tensor = input;
    if (!tensor.shape || (is_sequence && tensor.shape->size() != rank)) tensor.shape.emplace(rank);
    if (is_sequence) {
      tensor.name = element_name(input.name, tensors.size());
      // The tensors of a sequence may differ in a size that has a name.
      for (Dimension& dimension : *tensor.shape) dimension.name.clear();
    }
    tensors.push_back(std::move(tensor));
  }
  return tensors;
}

}  // namespace insitu::onnx

namespace insitu {

OnnxInterface read_onnx_interface(std::span<const std::byte> bytes, const OnnxFeed& feed) {
  const Bytes borrowed{{reinterpret_cast<const char*>(bytes.data()), bytes.size()}};
  const onnx::ModelProto model = onnx::read_model(borrowed, "", onnx::Contents::Skip);
  OnnxInterface interface{.external_files = model.external_files,
                          .producer = model.producer,
                          .graph_name = model.graph.name,
                          .graph_description = onnx::graph_description(
                              onnx::Message({borrowed.view.data(), borrowed.view.size()})),
                          .domain = model.domain,
                          .description = model.description,
                          .version = model.version,
                          .metadata = model.metadata};
  std::set<std::string> initializers;
  for (const onnx::TensorProto& tensor : model.graph.initializers) initializers.insert(tensor.name);
  for (const onnx::ValueInfo& input : model.graph.inputs) {
    const bool has_default = initializers.contains(input.name);
    (has_default ? interface.overridable : interface.listed_inputs).push_back(input);
    const auto fed = feed.find(input.name);
    if (fed == feed.end()) {
      if (!has_default) interface.inputs.push_back(onnx::declared_tensor(input));
    } else if (fed->second) {
      for (const onnx::ValueInfo& tensor : onnx::fed_tensors(input, *fed->second)) {
        interface.inputs.push_back(onnx::declared_tensor(tensor));
      }
    }
  }
  std::set<std::string> seen;
  for (const onnx::ValueInfo& output : model.graph.outputs) {
    interface.listed_outputs.push_back(output);
    if (seen.insert(output.name).second) interface.outputs.push_back(onnx::declared_tensor(output));
  }
  return interface;
}

}  // namespace insitu
