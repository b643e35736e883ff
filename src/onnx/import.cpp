#include "onnx/import.h"

#include <algorithm>
#include <unordered_map>

#include "onnx/interface.h"
#include "onnx/narrow.h"
#include "onnx/sequences.h"
#include "onnx/survey.h"
#include "onnx/table.h"
#include "onnx/widen_float16.h"
#include "support/suggest.h"

namespace insitu::onnx {
namespace {

using BoundAttributes = std::map<std::string, const Attribute*>;

/// What all the scopes of one import share.
struct Session {
  Builder& builder;
  const Functions& functions;
  std::string path;
  std::map<std::string, TensorType> unknown_inputs;
  std::set<Index> input_sizes;
  std::set<ValueId> rounded;
  std::map<ValueId, const NarrowType*> narrow_types;
  int64_t node_count = 0;
  bool has_state = false;
};

/// The body of the model or of one call of a function, with its subgraphs.
struct FunctionScope {
  const Opsets& opsets;
  BoundAttributes attributes;
  std::string prefix;  ///< Of the names of its values and nodes.
  int depth = 0;
};

/// The names of one graph.
class Scope final : public Surroundings {
 public:
  Scope(Session& session, const FunctionScope& frame, const GraphProto& graph, Scope* outer)
      : session_(session), frame_(frame), graph_(graph), outer_(outer) {
    for (const TensorProto& initializer : graph.initializers) {
      initializers_[initializer.name] = &initializer;
    }
  }

  bool is_initializer(const std::string& name) const { return initializers_.contains(name); }

  void define(const std::string& name, const Item& item, const Place& place) {
    if (!items_.try_emplace(name, item).second) fail_at(place, "'{}' is defined twice", name);
    if (const auto* value = std::get_if<ValueId>(&item)) {
      session_.builder.set_name(*value, frame_.prefix + name);
    }
  }

  /// Imports the nodes, with as many inputs as there are arguments, and gives the outputs.
  Items run(const Items& arguments, Indices path = {}) {
    path_ = std::move(path);
    path_.emplace_back(0);
    const Place file{.file = session_.path};
    for (size_t i = 0; i < arguments.size(); ++i) define(graph_.inputs[i].name, arguments[i], file);
    for (const NodeProto* node : in_running_order(graph_)) {
      path_.back() = path_.back() + 1;
      import_node(*node);
    }
    Items outputs;
    for (const ValueInfo& output : graph_.outputs) outputs.push_back(look_up(output.name, file));
    return outputs;
  }

  Items inline_graph(const GraphProto& graph, const Items& arguments, const Index& trip) override {
    Indices inner = path_;
    inner.push_back(trip);
    return Scope(session_, frame_, graph, this).run(arguments, std::move(inner));
  }

  const Indices& path() const override { return path_; }

  std::optional<TensorType> unknown_input(const std::string& name) const override {
    const auto found = session_.unknown_inputs.find(name);
    return found != session_.unknown_inputs.end() ? std::optional(found->second) : std::nullopt;
  }

  bool is_input_size(const Index& size) const override {
    return session_.input_sizes.contains(size);
  }

  bool has_state() const override { return session_.has_state; }

  void keep_rounded(ValueId value) override { session_.rounded.insert(value); }

  std::map<ValueId, const NarrowType*>& narrow_types() override { return session_.narrow_types; }

 private:
  /// An initializer becomes a constant when it is first read.
  const Item* find(const std::string& name, const Place& place) {
    if (unpacked_.contains(name)) items_.erase(name);
    if (const auto found = items_.find(name); found != items_.end()) return &found->second;
    const auto stored = initializers_.find(name);
    if (stored == initializers_.end())
      return outer_ != nullptr ? outer_->find(name, place) : nullptr;
    if (!stored->second->tensor) {
      fail_at(place, ErrorCode::Unsupported, "'{}' has the type {}, which is not supported", name,
              element_type_name(stored->second->element_type));
    }
    const ValueId value = stored_value(session_.builder, *stored->second);
    if (const NarrowType* narrow = find_narrow_type(stored->second->element_type)) {
      session_.narrow_types[value] = narrow;
    }
    if (session_.builder.definition(value) != nullptr) unpacked_.insert(name);
    define(name, value, place);
    return &items_.at(name);
  }

  Item look_up(const std::string& name, const Place& place) {
    if (const Item* item = find(name, place)) return *item;
    std::vector<std::string> known;
    for (const Scope* scope = this; scope != nullptr; scope = scope->outer_) {
      for (const auto& entry : scope->items_) known.push_back(entry.first);
      for (const auto& entry : scope->initializers_) known.push_back(entry.first);
    }
    std::sort(known.begin(), known.end());
    fail_at(place, "nothing defines '{}'{}", name, did_you_mean(name, known));
  }

  BoundAttributes bind_attributes(const NodeProto& node) const {
    BoundAttributes bound;
    for (const auto& [name, attribute] : node.attributes) {
      const auto* reference = std::get_if<AttributeReference>(&attribute);
      if (reference == nullptr) {
        bound[name] = &attribute;
      } else if (frame_.attributes.contains(reference->name)) {
        bound[name] = frame_.attributes.at(reference->name);
      }
    }
    return bound;
  }

  void import_node(const NodeProto& node) {
    const Place place{.file = session_.path, .node = frame_.prefix + display_name(node)};
    if (++session_.node_count > kMaxNodes) {
      fail_at(place, "the model grows past the limit of {} nodes", kMaxNodes);
    }
    Items inputs;
    for (const std::string& name : node.inputs) {
      inputs.push_back(name.empty() ? Item() : look_up(name, place));
    }
    const FunctionProto* function = session_.functions.find(node);
    const Items outputs = function != nullptr
                              ? call_function(*function, node, std::move(inputs), place)
                              : call_operator(node, std::move(inputs), place);
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      if (node.outputs[i].empty()) continue;
      if (i >= outputs.size()) {
        fail_at(place, "{} has no output {} ('{}') here", node.op_type, i, node.outputs[i]);
      }
      define(node.outputs[i], outputs[i], place);
    }
  }

  Items call_operator(const NodeProto& node, Items inputs, const Place& place) {
    const Operator& definition = operator_table().all().at(qualified_name(node));
    const auto opset = frame_.opsets.find(node.domain);
    if (opset == frame_.opsets.end()) {
      fail_at(place, "the model names no opset for the domain of {}", qualified_name(node));
    }
    if (opset->second < definition.oldest_opset || opset->second > kNewestOpset) {
      fail_at(place, ErrorCode::Unsupported,
              "{} of opset {} is not supported, only of opsets {} to {}", node.op_type,
              opset->second, definition.oldest_opset, kNewestOpset);
    }
    Call call(session_.builder, *this, node, std::move(inputs), bind_attributes(node),
              opset->second, place);
    try {
      Items outputs = definition.import(call);
      call.require_all_read();
      for (const Item& output : outputs) require_modest_rank(call, output);
      return outputs;
    } catch (const Error& error) {
      if (!error.place().empty()) throw;
      fail_at(place, error.code(), "{}: {}", node.op_type, error.message());
    }
  }

  static void require_modest_rank(const Call& call, const Item& item) {
    const auto* value = std::get_if<ValueId>(&item);
    if (value != nullptr && call.builder().rank(*value) > kMaxRank) {
      call.fail("its result's rank is over the limit of {}", kMaxRank);
    }
  }

  Items call_function(const FunctionProto& function, const NodeProto& node, Items inputs,
                      const Place& place) {
    if (inputs.size() > function.body.inputs.size()) {
      fail_at(place, "{} takes {} inputs, not {}", function.name, function.body.inputs.size(),
              inputs.size());
    }
    if (frame_.depth >= kMaxNesting) {
      fail_at(place, "functions nest deeper than the limit of {}", kMaxNesting);
    }
    inputs.resize(function.body.inputs.size());
    Opsets opsets = function.opsets;
    opsets.insert(frame_.opsets.begin(), frame_.opsets.end());
    FunctionScope frame{opsets, bind_attributes(node), place.node + "/", frame_.depth + 1};
    for (const auto& [name, attribute] : frame.attributes) {
      const std::vector<std::string>& names = function.attribute_names;
      if (function.defaults.contains(name) || std::count(names.begin(), names.end(), name) > 0) {
        continue;
      }
      fail_at(place, "{} has no attribute '{}'{}", function.name, name, did_you_mean(name, names));
    }
    for (const auto& [name, attribute] : function.defaults) {
      frame.attributes.try_emplace(name, &attribute);
    }
    return Scope(session_, frame, function.body, nullptr).run(inputs, path_);
  }

  Session& session_;
  const FunctionScope& frame_;
  const GraphProto& graph_;
  Scope* outer_;
  Indices path_;
  std::unordered_map<std::string, Item> items_;
  std::unordered_map<std::string, const TensorProto*> initializers_;
  /// Initializers that a node unpacks. Its block may end, so each reader gets a node of its own.
  std::set<std::string> unpacked_;
};

/// The input, with the rank and the names of sizes that the options give it.
ValueInfo with_given_dims(ValueInfo input, const ImportOptions& options) {
  const auto given = options.input_dims.find(input.name);
  if (given == options.input_dims.end()) return input;
  std::vector<Dimension> shape = input.shape.value_or(std::vector<Dimension>());
  shape.resize(given->second.size());
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (!given->second[axis].empty()) shape[axis].name = given->second[axis];
  }
  input.shape = std::move(shape);
  return input;
}

void require_ranks(const GraphProto& graph, const Scope& scope, const ImportOptions& options,
                   const OnnxFeed& feed, const Place& place) {
  std::vector<std::string> names;
  for (const ValueInfo& input : graph.inputs) {
    if (input.kind != "tensor" || feed.contains(input.name) || scope.is_initializer(input.name) ||
        with_given_dims(input, options).shape)
      continue;
    declared_dtype(input, "input");
    names.push_back(input.name);
  }
  if (names.empty()) return;
  NeedsInputValues needs(names, fmt::format("the model declares no rank for {}", list_names(names)),
                         place);
  needs.ranks_suffice = true;
  throw NeedsInputValues(needs);
}

TensorType input_type(Builder& builder, const ValueInfo& input, const ImportOptions& options) {
  TensorType type{declared_dtype(input, "input"), {}};
  ensure(input.shape.has_value(), "each input has a rank");
  if (input.shape->size() > kMaxRank) {
    fail("the input '{}' has rank {}, over the limit of {}", input.name, input.shape->size(),
         kMaxRank);
  }
  const auto known = options.known_inputs.find(input.name);
  for (const Dimension& dimension : *input.shape) {
    const size_t axis = type.rank();
    if (dimension.value) {
      type.shape.emplace_back(*dimension.value);
    } else if (known != options.known_inputs.end() && axis < known->second.shape.size()) {
      type.shape.emplace_back(known->second.shape[axis]);
    } else {
      type.shape.push_back(builder.input_size(size_name(input, axis)));
    }
  }
  return type;
}

ValueId add_input(Session& session, const ValueInfo& input, const ImportOptions& options) {
  const TensorType type = input_type(session.builder, with_given_dims(input, options), options);
  const ValueId value = session.builder.input(input.name, type);
  if (const NarrowType* narrow = find_narrow_type(input.element_type)) {
    session.narrow_types[value] = narrow;
  }
  session.input_sizes.insert(type.shape.begin(), type.shape.end());
  if (!options.known_inputs.contains(input.name)) session.unknown_inputs[input.name] = type;
  return value;
}

/// An input that is not a plain tensor, as the call gives it.
Item add_fed_input(Session& session, const ValueInfo& input, const ImportOptions& options,
                   const OnnxFeed& feed) {
  declared_dtype(input, "input");
  const auto fed = feed.find(input.name);
  if (fed == feed.end()) {
    throw NeedsInputValues({input.name},
                           fmt::format("the input '{}' is of the kind '{}', which only a call from "
                                       "Python can give",
                                       input.name, input.kind),
                           {.file = session.path});
  }
  if (!fed->second) return {};
  ValueIds tensors;
  for (const ValueInfo& tensor : fed_tensors(input, *fed->second)) {
    tensors.push_back(add_input(session, tensor, options));
  }
  return input.kind.ends_with("sequence") ? Item(tensors) : Item(tensors.at(0));
}

/// An output has a tensor for each element of a sequence, so its length must be known.
Item with_fixed_length(Session& session, Scope& scope, const ValueInfo& output, const Item& item) {
  if (!held_length(session.builder, item)) return item;
  const NodeProto reader{.op_type = fmt::format("the output '{}'", output.name)};
  return Call(session.builder, scope, reader, {item}, {}, kNewestOpset, {.file = session.path})
      .sequence(0);
}

/// The graph's outputs for one of the model's, by name.
std::vector<std::pair<std::string, ValueId>> output_tensors(const Session& session,
                                                            const ValueInfo& output,
                                                            const Item& item) {
  std::vector<std::pair<std::string, ValueId>> tensors;
  if (const auto* value = std::get_if<ValueId>(&item)) tensors.emplace_back(output.name, *value);
  const auto* sequence = std::get_if<ValueIds>(&item);
  for (size_t i = 0; sequence != nullptr && i < sequence->size(); ++i) {
    tensors.emplace_back(element_name(output.name, i), (*sequence)[i]);
  }
  // With no tensor to tell by, the declared kind must say which of the two is empty.
  if (tensors.empty() &&
      output.kind.starts_with("optional") != std::holds_alternative<std::monostate>(item)) {
    fail("the output '{}' is empty in a way that its declared type does not tell", output.name);
  }
  for (const auto& [name, value] : tensors) {
    const DType dtype = session.builder.dtype(value);
    if (const auto codes = session.narrow_types.find(value); codes != session.narrow_types.end()) {
      // The code gives bytes, so only the declaration tells what they mean.
      if (output.element_type == codes->second->element_type) continue;
      fail("the output '{}' is {}, and must be declared so", name,
           element_type_name(codes->second->element_type));
    }
    if (output.element_type != 0 && dtype_of(output.element_type) != dtype) {
      fail("the output '{}' is declared as {}, but is {}", name,
           element_type_name(output.element_type), to_string(dtype));
    }
  }
  return tensors;
}

Graph import_model(const ModelProto& model, const std::string& path, const ImportOptions& options,
                   const OnnxFeed& feed) {
  const Functions functions(model);
  require_supported(model, functions);
  if (model.graph.outputs.empty()) fail("the model has no outputs");
  for (const ValueInfo& output : model.graph.outputs) {
    const bool left_open =
        output.element_type == 0 && (output.kind.empty() || output.kind == "tensor");
    if (!left_open) declared_dtype(output, "output");
  }

  Builder builder(options);
  builder.set_origin("", {.file = path});
  Session session{builder, functions, path};
  session.has_state = options.has_state;
  // ONNX Runtime needs no import of its own domain, so files often have none.
  Opsets opsets = model.opsets;
  opsets.try_emplace("com.microsoft", 1);
  const FunctionScope frame{opsets};
  Scope scope(session, frame, model.graph, nullptr);
  require_ranks(model.graph, scope, options, feed, {.file = path});
  for (const ValueInfo& input : model.graph.inputs) {
    const bool is_fed = feed.contains(input.name);
    if (scope.is_initializer(input.name) && !is_fed) continue;
    const bool is_plain = input.kind == "tensor" && !is_fed;
    scope.define(input.name,
                 is_plain ? add_input(session, input, options)
                          : add_fed_input(session, input, options, feed),
                 {});
  }

  const Items items = scope.run({});
  ValueIds outputs;
  std::vector<std::string> names;
  std::set<std::string> seen;
  for (size_t i = 0; i < items.size(); ++i) {
    const ValueInfo& output = model.graph.outputs[i];
    if (!seen.insert(output.name).second) continue;
    const Item item = with_fixed_length(session, scope, output, items[i]);
    for (const auto& [name, value] : output_tensors(session, output, item)) {
      const auto has_name = [&name = name](const ValueInfo& other) { return other.name == name; };
      if (name != output.name &&
          std::any_of(model.graph.outputs.begin(), model.graph.outputs.end(), has_name)) {
        fail("the output '{}' has the name of a tensor of the sequence '{}'; rename it", name,
             output.name);
      }
      outputs.push_back(value);
      names.push_back(name);
    }
  }
  builder.set_origin("", {.file = path});
  Graph graph = builder.finish(std::move(outputs), std::move(names));
  widen_float16(graph, std::move(session.rounded));
  return graph;
}

}  // namespace
}  // namespace insitu::onnx

namespace insitu {

Graph import_onnx(const Bytes& bytes, const onnx::ExternalFiles& external, const std::string& name,
                  const ImportOptions& options, const OnnxFeed& feed) {
  try {
    return onnx::import_model(read_model(bytes, external, onnx::Contents::Read), name, options,
                              feed);
  } catch (const NeedsInputValues&) {
    throw;
  } catch (const Error& error) {
    if (!error.place().empty()) throw;
    throw error.at({.file = name});
  }
}

std::vector<OnnxOperator> supported_onnx_operators() {
  std::vector<OnnxOperator> operators;
  for (const auto& [name, definition] : onnx::operator_table().all()) {
    const size_t dot = name.rfind('.');
    operators.push_back({dot == std::string::npos ? "" : name.substr(0, dot), name.substr(dot + 1),
                         definition.limits});
  }
  return operators;
}

}  // namespace insitu
