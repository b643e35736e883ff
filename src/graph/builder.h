#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "graph/graph.h"
#include "graph/import_options.h"

namespace insitu {

/// Builds a Graph a node at a time. Readers and operators build through nothing else.
///
///   ValueId sum = builder.compute(shape, [&](const Indices& i) {
///     return builder.at(a, i) + builder.at(b, i);
///   });
class Builder {
 public:
  explicit Builder(ImportOptions options = {});
  Builder(const Builder&) = delete;
  Builder& operator=(const Builder&) = delete;
  ~Builder();

  /// The label and place of the nodes, names and errors that follow.
  void set_origin(std::string label, Place place);
  /// Throws an Error at the current place, with the current label before the message.
  template <typename... Args>
  [[noreturn]] void fail(fmt::format_string<Args...> format, Args&&... args) const {
    throw error(fmt::vformat(format, fmt::make_format_args(args...)));
  }
  template <typename... Args>
  [[noreturn]] void fail(ErrorCode code, fmt::format_string<Args...> format, Args&&... args) const {
    throw error(fmt::vformat(format, fmt::make_format_args(args...)), code);
  }
  Error error(const std::string& message, ErrorCode code = ErrorCode::Failed) const;

  /// The size of this name that inputs bind, or the constant that the options fix it at.
  Index input_size(const std::string& name);
  /// Each dimension is a constant or an `input_size`. A known input comes back as a constant.
  ValueId input(const std::string& name, TensorType type);
  ValueId constant(const Tensor& tensor);
  /// Gives a value the user's name for it. A name that is taken gets a suffix.
  void set_name(ValueId value, const std::string& name);

  /// These references stay valid while values are added.
  const TensorType& type(ValueId value) const;
  const Indices& shape(ValueId value) const { return type(value).shape; }
  DType dtype(ValueId value) const { return type(value).dtype; }
  size_t rank(ValueId value) const { return type(value).rank(); }

  /// An element of a value, for a body that is given to `compute` or `assemble`.
  Scalar at(ValueId value, Indices indices) const;
  Scalar bytes_at(ValueId value, DType dtype, const Index& first_byte) const;
  /// The tensor with element `body(indices)`. The values that it reads become its operands.
  ValueId compute(const Indices& shape, const std::function<Scalar(const Indices&)>& body);
  /// The tensor that these pieces write.
  ValueId assemble(TensorType type, std::vector<Piece> pieces);
  /// Adds any node at the current origin, with new results of these types.
  ValueIds add(Node node, const std::vector<TensorType>& result_types);
  /// The node that defines a value, or null. Valid until the next node is added.
  Node* definition(ValueId value);

  /// Fails now if this is false at every size, and otherwise checks it at each call if need be.
  void require(Require requirement);
  void require_equal(const Index& left, const Index& right, std::string message);
  void require_at_most(const Index& left, const Index& right, std::string message);
  /// Whether the two are the same, or were required to be in this block or one around it.
  bool is_required_equal(const Index& a, const Index& b) const;
  /// Takes a condition of 0 or 1 to be as the options assume, or else `usual`. Each call tests it.
  bool guess(const Index& condition, bool usual);
  /// A new size that takes the value of an int64 scalar when the program runs. Schedules are
  /// chosen for its `typical` value. It is a constant if the options assume one.
  Index bind_size(ValueId scalar, std::optional<Index> bound = {},
                  int64_t typical = Symbol().typical);
  /// A new size for a Loop's `trip`.
  Index trip_size();

  /// Nodes go to a new inner block, until `end_block`. Returns the block's parameters.
  ValueIds begin_block(const std::vector<TensorType>& parameter_types = {});
  Block end_block(ValueIds results);

  /// The value's contents, if they follow from constants alone. Computes them when first asked.
  std::optional<Tensor> try_constant(ValueId value);
  /// The row-major elements of a small integer or bool tensor, if they follow from sizes and
  /// constants alone. This is how a model's shape arithmetic becomes symbolic.
  std::optional<Indices> try_elements(ValueId value);
  /// The names of the inputs whose contents, not only whose shapes, the value depends on.
  std::vector<std::string> inputs_behind(ValueId value);
  /// "; compile with dims=...", to end a refusal with, if fixing sizes of the inputs would make
  /// `size`, or the contents of `value`, known. Otherwise empty.
  std::string remedy_for(const Index& size);
  std::string remedy_for(ValueId value);

  /// Verifies the graph and hands it over.
  Graph finish(ValueIds outputs, std::vector<std::string> names);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace insitu
