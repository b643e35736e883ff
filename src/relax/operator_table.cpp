#include "relax/operator_table.h"

#include <algorithm>
#include <utility>

#include "relax/expression_parser.h"
#include "relax/literals.h"
#include "support/suggest.h"

namespace insitu::relax {
namespace {

Object default_value(const Expr& expr) {
  if (expr.is_name("None")) return {};
  if (expr.is_name("True") || expr.is_name("False")) return expr.is_name("True");
  if (expr.kind == Expr::Kind::String) return expr.text;
  if (const auto whole = integer_literal(expr)) return Index(*whole);
  if (const auto real = real_literal(expr)) return *real;
  ensure(expr.is_sequence(), "an operator's default is a literal");
  Objects items;
  for (const Expr& item : expr.items) items.push_back(default_value(item));
  return tuple_of(std::move(items));
}

}  // namespace

Arguments::Arguments(Builder& builder, const std::vector<std::string>& names, Objects values)
    : builder_(builder), names_(names), values_(std::move(values)) {}

const Object& Arguments::object(std::string_view name) const {
  const auto found = std::find(names_.begin(), names_.end(), name);
  ensure(found != names_.end(), "an operator reads only the arguments in its signature");
  return values_[static_cast<size_t>(found - names_.begin())];
}

void Arguments::reject(std::string_view name, std::string_view wanted) const {
  builder_.fail("{} must be {}, but is {}", name, wanted, describe(object(name)));
}

ValueId Arguments::tensor(std::string_view name) const {
  const auto* value = object(name).as<ValueId>();
  if (value == nullptr) reject(name, "a tensor");
  return *value;
}

std::optional<ValueId> Arguments::optional_tensor(std::string_view name) const {
  return has(name) ? std::optional(tensor(name)) : std::nullopt;
}

ValueIds Arguments::tensors(std::string_view name) const {
  const Objects* items = object(name).items();
  if (items == nullptr) return {tensor(name)};
  ValueIds values;
  for (const Object& item : *items) {
    if (item.as<ValueId>() == nullptr) reject(name, "a tuple of tensors");
    values.push_back(*item.as<ValueId>());
  }
  return values;
}

Scalar Arguments::scalar(std::string_view name, DType dtype) const {
  const Object& value = object(name);
  if (const auto* whole = value.as<Index>()) return cast(dtype, index_value(*whole));
  if (value.as<ValueId>() == nullptr) return number(dtype, real(name));
  if (builder_.rank(tensor(name)) != 0) reject(name, "a number or a tensor of rank 0");
  return cast(dtype, builder_.at(tensor(name), {}));
}

Index Arguments::size(std::string_view name) const {
  const auto* value = object(name).as<Index>();
  if (value == nullptr) reject(name, "a whole number");
  return *value;
}

Indices Arguments::sizes(std::string_view name) const {
  if (const auto* one = object(name).as<Index>()) return {*one};
  const Objects* items = object(name).items();
  if (items == nullptr) reject(name, "a list of whole numbers");
  Indices list;
  for (const Object& item : *items) {
    if (item.as<Index>() == nullptr) reject(name, "a list of whole numbers");
    list.push_back(*item.as<Index>());
  }
  return list;
}

int64_t Arguments::integer(std::string_view name) const {
  const Index value = size(name);
  if (!value.is_constant()) reject(name, "a constant");
  return value.constant_term();
}

std::vector<int64_t> Arguments::integers(std::string_view name) const {
  std::vector<int64_t> list;
  for (const Index& item : sizes(name)) {
    if (!item.is_constant()) reject(name, "a list of constants");
    list.push_back(item.constant_term());
  }
  return list;
}

double Arguments::real(std::string_view name) const {
  const Object& value = object(name);
  if (const auto* fraction = value.as<double>()) return *fraction;
  if (const auto* truth = value.as<bool>()) return *truth ? 1 : 0;
  if (value.as<Index>() == nullptr) reject(name, "a number");
  return static_cast<double>(integer(name));
}

bool Arguments::flag(std::string_view name) const {
  const Object& value = object(name);
  if (const auto* truth = value.as<bool>()) return *truth;
  if (value.is_none()) return false;
  if (value.as<Index>() == nullptr) reject(name, "True or False");
  return integer(name) != 0;
}

const std::string& Arguments::text(std::string_view name) const {
  const auto* value = object(name).as<std::string>();
  if (value == nullptr) reject(name, "a string");
  return *value;
}

size_t Arguments::choice(std::string_view name, const std::vector<std::string>& options) const {
  const auto found = std::find(options.begin(), options.end(), text(name));
  if (found == options.end()) {
    builder_.fail("{} must be one of {}, but is '{}'", name, list_names(options),
                  printable(text(name)));
  }
  return static_cast<size_t>(found - options.begin());
}

DType Arguments::dtype(std::string_view name) const { return require_dtype(text(name)); }

std::optional<DType> Arguments::optional_dtype(std::string_view name) const {
  if (!has(name) || text(name).empty() || text(name) == "void") return {};
  return dtype(name);
}

void OperatorTable::add(std::string_view signature, Lowering lower) {
  const Expr call = parse_expression(signature);
  Operator op{.lower = std::move(lower)};
  for (size_t i = 1; i < call.items.size(); ++i) {
    const Expr& parameter = call.items[i];
    op.parameters.push_back(parameter.text);
    op.defaults.emplace_back();
    if (parameter.kind == Expr::Kind::Keyword)
      op.defaults.back() = default_value(parameter.items[0]);
  }
  const bool added = operators_.emplace(fmt::format("R.{}", call.callee()), std::move(op)).second;
  ensure(added, "an operator is defined once");
}

const Operator* OperatorTable::find(std::string_view name) const {
  const auto found = operators_.find(name);
  return found == operators_.end() ? nullptr : &found->second;
}

std::vector<std::string> OperatorTable::names() const {
  std::vector<std::string> list;
  list.reserve(operators_.size());
  for (const auto& [name, op] : operators_) list.push_back(name);
  return list;
}

Object apply_operator(Builder& builder, const Operator& op, std::vector<GivenArgument> given) {
  const std::vector<std::string>& names = op.parameters;
  Objects values(names.size());
  std::vector<bool> set(names.size());
  for (size_t i = 0; i < given.size(); ++i) {
    const std::string_view keyword = given[i].keyword;
    size_t slot = i;
    if (!keyword.empty()) {
      slot = static_cast<size_t>(std::find(names.begin(), names.end(), keyword) - names.begin());
      if (slot == names.size()) {
        builder.fail("there is no argument '{}'{}", keyword, did_you_mean(keyword, names));
      }
    }
    if (slot >= names.size()) {
      builder.fail("{} arguments were given, but it takes at most {}", given.size(), names.size());
    }
    if (set[slot]) builder.fail("{} is given twice", names[slot]);
    values[slot] = std::move(given[i].value);
    set[slot] = true;
  }
  for (size_t i = 0; i < names.size(); ++i) {
    if (set[i]) continue;
    const std::optional<Object>& fallback = op.defaults[i];
    if (!fallback) builder.fail("the argument {} is missing", names[i]);
    values[i] = *fallback;
  }
  return op.lower(builder, Arguments(builder, names, std::move(values)));
}

const OperatorTable& operator_table() {
  static const OperatorTable kTable = [] {
    OperatorTable table;
    add_value_operators(table);
    add_layout_transform(table);
    add_elementwise_operators(table);
    add_reduction_operators(table);
    add_creation_operators(table);
    add_movement_operators(table);
    add_indexing_operators(table);
    add_window_operators(table);
    add_network_operators(table);
    add_image_operators(table);
    return table;
  }();
  return kTable;
}

}  // namespace insitu::relax
