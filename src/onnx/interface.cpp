#include "onnx/interface.h"

#include <set>

#include "onnx/import.h"
#include "onnx/narrow.h"

namespace insitu::onnx {
namespace {

/// A tensor of a narrow type passes as its codes.
std::optional<DType> passed_dtype(const ValueInfo& info) {
  const bool is_narrow = info.kind == "tensor" && find_narrow_type(info.element_type) != nullptr;
  return is_narrow ? DType::U8 : dtype_of(info.element_type);
}

ModelInterface::Value declared_value(const ValueInfo& info) {
  ModelInterface::Value value{
      .name = info.name, .kind = info.kind, .has_shape = info.shape.has_value()};
  if (const NarrowType* narrow = find_narrow_type(info.element_type)) {
    value.dtype = narrow->numpy_name;
  } else if (const std::optional<DType> dtype = dtype_of(info.element_type)) {
    value.dtype = to_string(*dtype);
  }
  for (const Dimension& dimension : info.shape.value_or(std::vector<Dimension>()))
    value.shape.push_back({dimension.value.value_or(-1), dimension.name});
  return value;
}

/// Adds a port for each tensor that a call gives for the value, or one if `ranks` is null.
void add_ports(const ModelInterface::Value& value, const std::vector<int64_t>* ranks,
               std::vector<Program::Port>& ports) {
  ValueInfo info{value.name, value.kind};
  if (value.has_shape) info.shape.emplace();
  for (const auto& [extent, name] : value.shape)
    info.shape->push_back({extent < 0 ? std::nullopt : std::optional(extent), name});
  // A type that has a name but no DType is a narrow one.
  const DType dtype =
      dtype_named(value.dtype).value_or(value.dtype.empty() ? DType::F32 : DType::U8);
  for (const ValueInfo& tensor : ranks != nullptr ? fed_tensors(info, *ranks) : std::vector{info}) {
    Program::Port& port = ports.emplace_back(Program::Port{tensor.name, dtype});
    for (const Dimension& dimension : tensor.shape.value_or(std::vector<Dimension>())) {
      port.shape.push_back({.extent = dimension.value.value_or(-1),
                            .text = dimension.value ? "" : size_name(tensor, port.shape.size())});
    }
  }
}

}  // namespace

DType declared_dtype(const ValueInfo& info, const char* role) {
  if (info.kind.empty()) fail("the {} '{}' has no type", role, info.name);
  static const std::set<std::string> kinds = {"tensor", "sequence", "optional",
                                              "optional sequence"};
  const std::optional<DType> dtype = passed_dtype(info);
  if (!dtype || !kinds.contains(info.kind)) {
    fail(ErrorCode::Unsupported, "the {} '{}' has the type {}, which is not supported", role,
         info.name, kinds.contains(info.kind) ? element_type_name(info.element_type) : info.kind);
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

ModelInterface interface_of(const onnx::ModelProto& model) {
  ModelInterface interface{.producer = model.producer,
                           .graph_name = model.graph.name,
                           .domain = model.domain,
                           .description = model.description,
                           .version = model.version,
                           .graph_description = model.graph.description};
  for (const auto& [key, value] : model.metadata) interface.metadata.push_back({key, value});
  std::set<std::string> initializers;
  for (const onnx::TensorProto& tensor : model.graph.initializers) initializers.insert(tensor.name);
  for (const onnx::ValueInfo& input : model.graph.inputs) {
    (initializers.contains(input.name) ? interface.overridable : interface.inputs)
        .push_back(onnx::declared_value(input));
  }
  for (const onnx::ValueInfo& output : model.graph.outputs)
    interface.outputs.push_back(onnx::declared_value(output));
  return interface;
}

Program::Signature declared_signature(const ModelInterface& interface, const OnnxFeed& feed) {
  Program::Signature signature;
  for (const auto* inputs : {&interface.inputs, &interface.overridable}) {
    for (const ModelInterface::Value& input : *inputs) {
      if (const auto fed = feed.find(input.name); fed != feed.end()) {
        if (fed->second) onnx::add_ports(input, &*fed->second, signature.inputs);
      } else if (inputs == &interface.inputs) {
        onnx::add_ports(input, nullptr, signature.inputs);
      }
    }
  }
  std::set<std::string> seen;
  for (const ModelInterface::Value& output : interface.outputs) {
    if (seen.insert(output.name).second) onnx::add_ports(output, nullptr, signature.outputs);
  }
  return signature;
}

}  // namespace insitu
