#include <algorithm>
#include <string_view>

#include "onnx/model.h"
#include "onnx/read_tensor.h"
#include "onnx/wire.h"
#include "support/error.h"

// The field numbers in this file are those of onnx.proto.
namespace insitu::onnx {
namespace {

std::string canonical_domain(std::string domain) {
  return domain == "ai.onnx" ? std::string() : std::move(domain);
}

Dimension read_dimension(Message message) {
  Dimension dimension;
  while (message.next()) {
    switch (message.field()) {
      case 1:
        dimension.value = message.integer();
        break;
      case 2:
        dimension.name = message.text();
        break;
      default:
        message.skip();
    }
  }
  // Some exporters write an unknown size as -1.
  if (dimension.value && *dimension.value < 0) dimension.value.reset();
  return dimension;
}

std::vector<Dimension> read_shape(Message message) {
  std::vector<Dimension> shape;
  while (message.next()) {
    switch (message.field()) {
      case 1:
        shape.push_back(read_dimension(message.message()));
        break;
      default:
        message.skip();
    }
  }
  return shape;
}

void read_tensor_type(Message message, ValueInfo& info) {
  info.kind = "tensor";
  while (message.next()) {
    switch (message.field()) {
      case 1:
        info.element_type = message.integer();
        break;
      case 2:
        info.shape = read_shape(message.message());
        break;
      default:
        message.skip();
    }
  }
}

/// A sequence or an optional takes the element type and the shape of the tensors in it.
void read_type(Message message, ValueInfo& info, int depth = 0) {
  static const std::map<uint32_t, const char*> other_kinds = {
      {4, "sequence"}, {5, "map"}, {7, "opaque value"}, {8, "sparse tensor"}, {9, "optional"}};
  while (message.next()) {
    const uint32_t field = message.field();
    if (field == 1) {
      read_tensor_type(message.message(), info);
    } else if ((field == 4 || field == 9) && depth < kMaxNesting) {
      if (Message inner = message.message(); inner.seek(1))
        read_type(inner.message(), info, depth + 1);
      const std::string outer = other_kinds.at(field);
      info.kind = info.kind.empty() || info.kind == "tensor" ? outer : outer + " " + info.kind;
    } else {
      if (other_kinds.contains(field)) info.kind = other_kinds.at(field);
      message.skip();
    }
  }
}

ValueInfo read_value_info(Message message) {
  ValueInfo info;
  while (message.next()) {
    switch (message.field()) {
      case 1:
        info.name = message.text();
        break;
      case 2:
        read_type(message.message(), info);
        break;
      default:
        message.skip();
    }
  }
  return info;
}

void read_opset(Message message, Opsets& opsets) {
  std::string domain;
  int64_t version = 0;
  while (message.next()) {
    switch (message.field()) {
      case 1:
        domain = canonical_domain(message.text());
        break;
      case 2:
        version = message.integer();
        break;
      default:
        message.skip();
    }
  }
  opsets[domain] = std::max(opsets[domain], version);
}

/// What an attribute of this AttributeType is when a writer left its default value out.
Attribute default_attribute(int64_t type) {
  switch (type) {
    case 1:
      return 0.0F;
    case 2:
      return int64_t{0};
    case 3:
      return std::string();
    case 6:
      return std::vector<float>();
    case 7:
      return std::vector<int64_t>();
    case 8:
      return std::vector<std::string>();
    default:
      return {};
  }
}

template <typename T>
std::vector<T>& as_list(Attribute& attribute) {
  if (!std::holds_alternative<std::vector<T>>(attribute)) attribute = std::vector<T>();
  return std::get<std::vector<T>>(attribute);
}

class ModelReader {
 public:
  explicit ModelReader(TensorReader tensors) : tensors_(std::move(tensors)) {}

  ModelProto read(Message message) {
    ModelProto model;
    bool has_graph = false;
    while (message.next()) {
      switch (message.field()) {
        case 2:
          model.producer = message.text();
          break;
        case 4:
          model.domain = message.text();
          break;
        case 5:
          model.version = message.integer();
          break;
        case 6:
          model.description = message.text();
          break;
        case 7:
          model.graph = read_graph(message.message(), std::move(model.graph));
          has_graph = true;
          break;
        case 8:
          read_opset(message.message(), model.opsets);
          break;
        case 14:
          model.metadata.insert(message.entry());
          break;
        case 25:
          model.functions.push_back(read_function(message.message()));
          break;
        default:
          message.skip();
      }
    }
    if (!has_graph)
      fail(ErrorCode::InvalidFile,
           "this is not an ONNX model, or it is cut short: it holds no graph");
    if (model.opsets.empty())
      fail(ErrorCode::InvalidFile, "the model names no opset; the file may be cut short");
    model.external_files = tensors_.external_locations();
    return model;
  }

 private:
  /// Adds to `graph`, since protobuf merges the records of a message that is written twice.
  GraphProto read_graph(Message message, GraphProto graph = {}) {
    if (++depth_ > kMaxNesting) fail("subgraphs nest deeper than the limit of {}", kMaxNesting);
    while (message.next()) {
      switch (message.field()) {
        case 1:
          graph.nodes.push_back(read_node(message.message()));
          break;
        case 2:
          graph.name = message.text();
          break;
        case 5:
          graph.initializers.push_back(tensors_.read(message.message()));
          break;
        case 10:
          graph.description = message.text();
          break;
        case 11:
          graph.inputs.push_back(read_value_info(message.message()));
          break;
        case 12:
          graph.outputs.push_back(read_value_info(message.message()));
          break;
        case 15:
          graph.initializers.push_back(tensors_.read_sparse(message.message()));
          break;
        default:
          message.skip();
      }
    }
    --depth_;
    return graph;
  }

  NodeProto read_node(Message message) {
    NodeProto node;
    while (message.next()) {
      switch (message.field()) {
        case 1:
          node.inputs.push_back(message.text());
          break;
        case 2:
          node.outputs.push_back(message.text());
          break;
        case 3:
          node.name = message.text();
          break;
        case 4:
          node.op_type = message.text();
          break;
        case 5:
          read_attribute(message.message(), node.attributes);
          break;
        case 7:
          node.domain = canonical_domain(message.text());
          break;
        case 8:
          node.overload = message.text();
          break;
        default:
          message.skip();
      }
    }
    return node;
  }

  void read_attribute(Message message, Attributes& attributes) {
    std::string name;
    std::string reference;
    int64_t type = 0;
    Attribute value;
    while (message.next()) {
      switch (message.field()) {
        case 1:
          name = message.text();
          break;
        case 2:
          value = message.real();
          break;
        case 3:
          value = message.integer();
          break;
        case 4:
          value = message.text();
          break;
        case 5:
          value = tensors_.read(message.message());
          break;
        case 6:
          value = std::make_shared<const GraphProto>(read_graph(message.message()));
          break;
        case 7:
          message.append_to(as_list<float>(value));
          break;
        case 8:
          message.append_to(as_list<int64_t>(value));
          break;
        case 9:
          as_list<std::string>(value).push_back(message.text());
          break;
        case 20:
          type = message.integer();
          break;
        case 21:
          reference = message.text();
          break;
        case 22:
          value = tensors_.read_sparse(message.message());
          break;
        default:
          message.skip();
      }
    }
    if (std::holds_alternative<std::monostate>(value)) value = default_attribute(type);
    if (!reference.empty()) value = AttributeReference{reference};
    if (!attributes.try_emplace(name, std::move(value)).second) {
      fail("a node has the attribute '{}' twice", name);
    }
  }

  FunctionProto read_function(Message message) {
    FunctionProto function;
    while (message.next()) {
      switch (message.field()) {
        case 1:
          function.name = message.text();
          break;
        case 4:
          function.body.inputs.push_back({message.text()});
          break;
        case 5:
          function.body.outputs.push_back({message.text()});
          break;
        case 6:
          function.attribute_names.push_back(message.text());
          break;
        case 7:
          function.body.nodes.push_back(read_node(message.message()));
          break;
        case 9:
          read_opset(message.message(), function.opsets);
          break;
        case 10:
          function.domain = canonical_domain(message.text());
          break;
        case 11:
          read_attribute(message.message(), function.defaults);
          break;
        case 13:
          function.overload = message.text();
          break;
        default:
          message.skip();
      }
    }
    return function;
  }

  TensorReader tensors_;
  int depth_ = 0;
};

}  // namespace

ModelProto read_model(const Bytes& bytes, const ExternalFiles& external, Contents contents) {
  return decoding([&] {
    return ModelReader(TensorReader(bytes.owner, external, contents))
        .read(Message({bytes.view.data(), bytes.view.size()}));
  });
}

}  // namespace insitu::onnx
