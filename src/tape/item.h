#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "graph/builder.h"

namespace insitu::tape {

/// An argument or a result of a call on a tape. Reading it as what it is not throws InternalError.
class Item {
 public:
  Item();
  // NOLINTBEGIN(google-explicit-constructor)
  Item(Index index);
  Item(Scalar scalar);
  Item(ValueId value);
  Item(std::vector<Item> list);
  Item(const ValueIds& values);
  // NOLINTEND(google-explicit-constructor)
  explicit Item(double real);
  explicit Item(std::string text);

  bool is_nothing() const { return kind_ == Kind::Nothing; }
  const Index& index() const;
  int64_t integer() const;
  bool flag() const { return integer() != 0; }
  double real() const;
  const std::string& text() const;
  DType dtype() const;
  ScalarOp op() const;
  const Scalar& scalar() const;
  ValueId value() const;
  std::optional<ValueId> optional_value() const;

  const std::vector<Item>& list() const;
  const Item& operator[](size_t position) const;
  Indices indices() const;
  std::vector<int64_t> integers() const;
  ValueIds values() const;

 private:
  enum class Kind : uint8_t { Nothing, Index, Real, Text, Scalar, Value, List };
  void expect(Kind kind) const;

  Kind kind_;
  Index index_;
  double real_ = 0;
  std::string text_;
  Scalar scalar_;
  ValueId value_;
  std::vector<Item> list_;
};

/// `arguments` is a list.
using Function = Item (*)(Builder& builder, const Item& arguments);

/// The calls that need only their arguments: indices, scalars, kernels and operators.
const std::map<std::string_view, Function>& functions();

}  // namespace insitu::tape
