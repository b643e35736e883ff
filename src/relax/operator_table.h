#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "graph/builder.h"
#include "relax/object.h"

namespace insitu::relax {

/// The arguments of one call, by the names in its operator's signature. Each reader throws an
/// Error that names the argument if it is of another kind.
class Arguments {
 public:
  Arguments(Builder& builder, const std::vector<std::string>& names, Objects values);

  /// Whether it is anything but None.
  bool has(std::string_view name) const { return !object(name).is_none(); }
  const Object& object(std::string_view name) const;

  ValueId tensor(std::string_view name) const;
  std::optional<ValueId> optional_tensor(std::string_view name) const;
  /// A tuple of tensors, or one tensor.
  ValueIds tensors(std::string_view name) const;
  /// A number, a size or a tensor of rank 0, converted to `dtype`.
  Scalar scalar(std::string_view name, DType dtype) const;

  /// A whole number, which may be symbolic.
  Index size(std::string_view name) const;
  /// A shape or a list of sizes. One size counts as a list of one.
  Indices sizes(std::string_view name) const;
  int64_t integer(std::string_view name) const;
  /// One integer counts as a list of one.
  std::vector<int64_t> integers(std::string_view name) const;
  double real(std::string_view name) const;
  bool flag(std::string_view name) const;
  const std::string& text(std::string_view name) const;
  /// The position in `options` of a string that must be one of them.
  size_t choice(std::string_view name, const std::vector<std::string>& options) const;
  DType dtype(std::string_view name) const;
  /// Nothing for None, "" and "void".
  std::optional<DType> optional_dtype(std::string_view name) const;

  /// Throws "`name` must be `wanted`, but is ...".
  [[noreturn]] void reject(std::string_view name, std::string_view wanted) const;

 private:
  Builder& builder_;
  const std::vector<std::string>& names_;
  Objects values_;
};

/// Gives a ValueId, a `tuple_of(...)` or any other Object.
using Lowering = std::function<Object(Builder&, const Arguments&)>;

struct Operator {
  std::vector<std::string> parameters;
  std::vector<std::optional<Object>> defaults;
  Lowering lower;
};

/// An argument as it was written: `keyword` is empty for a positional one.
struct GivenArgument {
  std::string_view keyword;
  Object value;
};

class OperatorTable {
 public:
  /// `signature` is TVM's, without "R.": `nn.softmax(data, axis=-1)`. Defaults are literals.
  void add(std::string_view signature, Lowering lower);
  /// `name` has its "R.". Null if there is no such operator.
  const Operator* find(std::string_view name) const;
  std::vector<std::string> names() const;

 private:
  std::map<std::string, Operator, std::less<>> operators_;
};

/// Matches arguments to parameters and lowers the call.
Object apply_operator(Builder& builder, const Operator& op, std::vector<GivenArgument> given);

/// Every operator. Each family is a file in operators/, with its function listed below.
const OperatorTable& operator_table();

void add_value_operators(OperatorTable& table);
void add_layout_transform(OperatorTable& table);
void add_elementwise_operators(OperatorTable& table);
void add_reduction_operators(OperatorTable& table);
void add_creation_operators(OperatorTable& table);
void add_movement_operators(OperatorTable& table);
void add_indexing_operators(OperatorTable& table);
void add_window_operators(OperatorTable& table);
void add_network_operators(OperatorTable& table);
void add_image_operators(OperatorTable& table);

}  // namespace insitu::relax
