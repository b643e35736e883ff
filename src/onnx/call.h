#pragma once

#include <initializer_list>
#include <set>
#include <string_view>

#include "graph/builder.h"
#include "onnx/model.h"

namespace insitu::onnx {

/// A sequence of any length, whose tensors have one shape and are the rows of one more.
struct Stack {
  ValueId rows;
};

/// A sequence of any length, whose tensors differ in one dimension and are joined along it.
struct Joined {
  ValueId whole;
  ValueId ends;  ///< An int64 vector of where each tensor ends in `whole`.
  size_t axis = 0;
};

/// What a name stands for: nothing (an input left out, or an empty optional), a tensor, a
/// sequence whose length is known, or one of the two forms above.
using Item = std::variant<std::monostate, ValueId, ValueIds, Stack, Joined>;
using Items = std::vector<Item>;
using Integers = std::vector<int64_t>;

struct NarrowType;

/// What a node may ask of the graph that it stands in.
class Surroundings {
 public:
  virtual ~Surroundings() = default;

  /// Adds the nodes of a subgraph to the builder's current block, and gives its outputs.
  /// `trip` tells apart the times that a node runs it.
  virtual Items inline_graph(const GraphProto& graph, const Items& arguments,
                             const Index& trip) = 0;
  /// The node's position in its graph, after the position and the trip of each node around it.
  virtual const Indices& path() const = 0;
  /// The type of an input of the model, unless its contents are known already.
  virtual std::optional<TensorType> unknown_input(const std::string& name) const = 0;
  /// Whether a symbolic size is a dimension of an input.
  virtual bool is_input_size(const Index& size) const = 0;
  /// Whether the model is compiled to keep its caches in a state.
  virtual bool has_state() const = 0;
  /// Asks that a float16 value be rounded to its type, and not kept in float32 as others are.
  virtual void keep_rounded(ValueId value) = 0;
  /// The uint8 values that hold the codes of a narrow type.
  virtual std::map<ValueId, const NarrowType*>& narrow_types() = 0;
};

/// One node being imported. It notes each input and attribute that is read, so that none can be
/// ignored by mistake.
class Call {
 public:
  Call(Builder& builder, Surroundings& surroundings, const NodeProto& node, Items inputs,
       std::map<std::string, const Attribute*> attributes, int64_t opset, Place place);

  Builder& builder() const { return builder_; }
  Surroundings& surroundings() const { return surroundings_; }
  int64_t opset() const { return opset_; }
  const NodeProto& node() const { return node_; }
  const Place& place() const { return place_; }
  /// Makes this node the origin of what is built next.
  void restore_origin() const { builder_.set_origin(node_.op_type, place_); }
  /// Gives a subgraph's outputs, as Surroundings::inline_graph, and takes the origin back.
  Items inline_graph(const GraphProto& graph, const Items& arguments, const Index& trip = 0);
  /// Imports another operator on these inputs, with this node's attributes.
  Items delegate_all(const std::string& name, Items inputs);
  ValueId delegate(const std::string& name, Items inputs);
  /// The same, with these attributes and no others.
  ValueId apply(const std::string& name, Items inputs, const Attributes& attributes = {},
                int64_t opset = kNewestOpset);
  template <typename... Args>
  [[noreturn]] void fail(fmt::format_string<Args...> format, Args&&... args) const {
    throw builder_.error(fmt::vformat(format, fmt::make_format_args(args...)));
  }
  template <typename... Args>
  [[noreturn]] void fail(ErrorCode code, fmt::format_string<Args...> format, Args&&... args) const {
    throw builder_.error(fmt::vformat(format, fmt::make_format_args(args...)), code);
  }
  /// Fails if an input or an attribute was never read.
  void require_all_read() const;

  size_t input_count() const { return inputs_.size(); }
  bool has_input(size_t position) const;
  Item item(size_t position);
  ValueId input(size_t position);
  ValueId input(size_t position, size_t rank);
  ValueId float_input(size_t position);
  ValueId float_input(size_t position, size_t rank);
  ValueId integer_input(size_t position);
  std::optional<ValueId> optional_input(size_t position);
  /// At least one.
  ValueIds all_inputs();
  /// Its length must be known.
  ValueIds sequence(size_t position);
  /// The element of an input that has only one.
  Scalar scalar(size_t position) { return only_element(input(position)); }
  Scalar only_element(ValueId value) const;
  ValueId as_tensor(const Item& item) const;
  /// Null unless the input holds the codes of a narrow type.
  const NarrowType* narrow_type(size_t position) const;
  /// Notes that a result holds the codes of `type`, unless that is null.
  ValueId as_narrow(ValueId codes, const NarrowType* type);

  size_t output_count() const { return node_.outputs.size(); }
  bool wants_output(size_t position) const;

  bool has(const std::string& name) const { return attributes_.contains(name); }
  /// Without `otherwise`, an attribute is required.
  int64_t integer(const std::string& name, std::optional<int64_t> otherwise = {});
  /// An integer from 1 to 2^31.
  int64_t positive(const std::string& name, std::optional<int64_t> otherwise = {});
  bool flag(const std::string& name, bool otherwise = false);
  double real(const std::string& name, std::optional<double> otherwise = {});
  std::string text(const std::string& name);
  /// These are empty if the attribute is not given.
  Integers integers(const std::string& name);
  std::vector<float> reals(const std::string& name);
  std::vector<std::string> texts(const std::string& name);
  Tensor tensor(const std::string& name);
  /// A tensor attribute as a value, which may be of a narrow type.
  ValueId constant(const std::string& name);
  const GraphProto& graph(const std::string& name);
  /// An attribute that holds a TensorProto.DataType.
  DType dtype(const std::string& name, std::optional<DType> otherwise = {});
  /// A text attribute that is one of `choices`, by default the first.
  std::string_view choice(const std::string& name, std::initializer_list<std::string_view> choices);
  /// The position of that choice, as an enumerator.
  template <typename Enum>
  Enum choice_of(const std::string& name, std::initializer_list<std::string_view> choices) {
    const std::string_view chosen = choice(name, choices);
    int position = 0;
    while (choices.begin()[position] != chosen) ++position;
    return static_cast<Enum>(position);
  }
  /// For an integer attribute that is supported only at its default.
  void require_default(const std::string& name, int64_t value);
  /// For an attribute that cannot change the result.
  void ignore(const std::string& name) { read_attributes_.insert(name); }

 private:
  template <typename T>
  const T* find(const std::string& name, const char* kind, bool required);

  Builder& builder_;
  Surroundings& surroundings_;
  const NodeProto& node_;
  Items inputs_;
  std::map<std::string, const Attribute*> attributes_;
  int64_t opset_;
  Place place_;
  std::vector<bool> read_inputs_;
  std::set<std::string> read_attributes_;
};

}  // namespace insitu::onnx
