#include "tape/item.h"

namespace insitu::tape {

Item::Item() : kind_(Kind::Nothing) {}
Item::Item(Index index) : kind_(Kind::Index), index_(std::move(index)) {}
Item::Item(Scalar scalar) : kind_(Kind::Scalar), scalar_(std::move(scalar)) {}
Item::Item(ValueId value) : kind_(Kind::Value), value_(value) {}
Item::Item(std::vector<Item> list) : kind_(Kind::List), list_(std::move(list)) {}
Item::Item(const ValueIds& values) : kind_(Kind::List), list_(values.begin(), values.end()) {}
Item::Item(double real) : kind_(Kind::Real), real_(real) {}
Item::Item(std::string text) : kind_(Kind::Text), text_(std::move(text)) {}

void Item::expect(Kind kind) const { ensure(kind_ == kind, "a tape's argument has its kind"); }

const Index& Item::index() const {
  expect(Kind::Index);
  return index_;
}

int64_t Item::integer() const {
  ensure(index().is_constant(), "a tape's integer is a constant");
  return index_.constant_term();
}

double Item::real() const {
  expect(Kind::Real);
  return real_;
}

const std::string& Item::text() const {
  expect(Kind::Text);
  return text_;
}

DType Item::dtype() const {
  if (const std::optional<DType> named = dtype_named(text())) return *named;
  fail("insitu has no type {}", text());
}

ScalarOp Item::op() const {
  for (int number = 0; number <= static_cast<int>(ScalarOp::LessEqual); ++number) {
    const auto op = static_cast<ScalarOp>(number);
    if (text() == to_string(op)) return op;
  }
  throw InternalError("no scalar operation is named " + text());
}

const Scalar& Item::scalar() const {
  expect(Kind::Scalar);
  return scalar_;
}

ValueId Item::value() const {
  expect(Kind::Value);
  return value_;
}

std::optional<ValueId> Item::optional_value() const {
  return is_nothing() ? std::nullopt : std::optional(value());
}

const std::vector<Item>& Item::list() const {
  expect(Kind::List);
  return list_;
}

const Item& Item::operator[](size_t position) const { return list().at(position); }

Indices Item::indices() const {
  Indices all;
  for (const Item& item : list()) all.push_back(item.index());
  return all;
}

std::vector<int64_t> Item::integers() const {
  std::vector<int64_t> all;
  for (const Item& item : list()) all.push_back(item.integer());
  return all;
}

ValueIds Item::values() const {
  ValueIds all;
  for (const Item& item : list()) all.push_back(item.value());
  return all;
}

}  // namespace insitu::tape
