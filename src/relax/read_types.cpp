// What annotations do: declare inputs, give sizes their values, and check tensors.

#include "ops/creation.h"
#include "relax/literals.h"
#include "relax/reader.h"

namespace insitu::relax {
namespace {

using TypeKind = Annotation::Kind;

/// The dimensions that are written out one by one.
std::span<const Expr> listed_dimensions(const Annotation& type) {
  if (type.shape == nullptr) return {};
  if (type.kind == TypeKind::Number) return {type.shape, 1};
  return type.shape->is_sequence() ? std::span(type.shape->items) : std::span<const Expr>();
}

bool is_of_kind(const Object& value, TypeKind kind) {
  if (kind == TypeKind::Tensor) return value.as<ValueId>() != nullptr;
  return kind == TypeKind::Any || kind == TypeKind::Number || value.items() != nullptr;
}

}  // namespace

SizeLookup Reader::size_lookup() const {
  return [this](const std::string& name) -> std::optional<Index> {
    const auto variable = frame().variables.find(name);
    if (variable != frame().variables.end() && variable->second.as<Index>() != nullptr) {
      return *variable->second.as<Index>();
    }
    const auto size = frame().sizes.find(name);
    return size == frame().sizes.end() ? std::nullopt : std::optional(size->second);
  };
}

Indices Reader::input_dimensions(const Annotation& type, const std::string& name) {
  if (!type.rank || !type.dtype) {
    fail("the input {} needs a dtype and a shape, as in R.Tensor((\"n\", 4), \"float32\")", name);
  }
  const std::span<const Expr> listed = listed_dimensions(type);
  Indices shape;
  for (size_t d = 0; d < *type.rank; ++d) {
    std::optional<std::string> symbol;
    std::optional<Index> known;
    if (d < listed.size()) symbol = unbound_size(listed[d], module_, size_lookup());
    try {
      if (d < listed.size() && !symbol) known = evaluate_size(listed[d], module_, size_lookup());
    } catch (const Error&) {
      // It may use a size that a later input binds. It is evaluated again once all are read.
      known.reset();
    }
    if (known && known->is_constant() && known->constant_term() < 0) {
      fail("dimension {} of {} is negative; name a size that varies, as in \"n\"", d, name);
    }
    const bool plain = known && (known->is_constant() || known->is_size());
    shape.push_back(plain ? *known
                          : builder_.input_size(symbol.value_or(fmt::format("{}_dim{}", name, d))));
    if (symbol) frame().sizes[*symbol] = shape.back();
    if (symbol && trace_ != nullptr) trace_->size_names[*symbol] = *symbol;
  }
  return shape;
}

Object Reader::make_input(const Annotation& type, const std::string& name) {
  if (type.kind == TypeKind::Tuple) {
    Objects items;
    for (const Annotation& field : type.fields) {
      if (field.kind == TypeKind::Shape) fail("a shape inside a tuple cannot be an input");
      items.push_back(make_input(field, fmt::format("{}.{}", name, items.size())));
    }
    return tuple_of(std::move(items));
  }
  TensorType tensor{type.dtype.value_or(DType::I64)};
  if (type.kind == TypeKind::Shape && type.rank) {
    tensor.shape = {static_cast<int64_t>(*type.rank)};
  } else if (type.kind != TypeKind::Number) {
    tensor.shape = input_dimensions(type, name);
  }
  const ValueId input = builder_.input(name, tensor);
  named_.insert(input.number);
  return input;
}

std::optional<Indices> Reader::dimensions_in(const Object& value) const {
  if (const auto* tensor = value.as<ValueId>()) return builder_.shape(*tensor);
  if (const auto* size = value.as<Index>()) return Indices{*size};
  if (value.items() == nullptr) return {};
  Indices sizes;
  for (const Object& item : *value.items()) {
    if (item.as<Index>() == nullptr) return {};
    sizes.push_back(*item.as<Index>());
  }
  return sizes;
}

Indices Reader::dimensions_of(const Annotation& type) {
  if (type.shape == nullptr) fail("this type needs a shape");
  if (type.kind != TypeKind::Number && !type.shape->is_sequence()) {
    const Object shape = evaluate(*type.shape);
    const auto sizes = shape.items() != nullptr ? dimensions_in(shape) : std::nullopt;
    if (!sizes) fail("expected a shape, found {}", describe(shape));
    return *sizes;
  }
  Indices shape;
  for (const Expr& dimension : listed_dimensions(type)) {
    shape.push_back(evaluate_size(dimension, module_, size_lookup()));
  }
  return shape;
}

void Reader::learn_sizes(const Annotation& type, const Object& value, bool as_new) {
  if (const Objects* items = value.items()) {
    for (size_t i = 0; i < type.fields.size() && i < items->size(); ++i) {
      learn_sizes(type.fields[i], (*items)[i], as_new);
    }
  }
  const std::span<const Expr> listed = listed_dimensions(type);
  const Indices actual = dimensions_in(value).value_or(Indices{});
  for (size_t d = 0; d < listed.size() && d < actual.size(); ++d) {
    const std::optional<std::string> name = unbound_size(listed[d], module_, size_lookup());
    if (!name) continue;
    const Index size =
        as_new ? builder_.bind_size(ops::full(builder_, {}, index_value(actual[d]))) : actual[d];
    frame().sizes[*name] = size;
    if (trace_ != nullptr && frames_.size() == 1 && size.is_size()) {
      trace_->size_names.emplace(size.name(), *name);
    }
  }
}

void Reader::check_dimensions(const Annotation& type, const Indices& actual,
                              const std::string& what, Strictness strictness) {
  if (type.rank && *type.rank != actual.size()) {
    fail("{} has the shape {}, but should have rank {}", what, to_string(actual), *type.rank);
  }
  if (type.shape == nullptr) return;
  Indices wanted;
  try {
    wanted = dimensions_of(type);
  } catch (const Error&) {
    if (strictness == Strictness::Checked) throw;
    return;  // TVM may describe a size in terms that say nothing new.
  }
  const auto message = [&] {
    return fmt::format("{} has the shape {}, but should have {}", what, to_string(actual),
                       to_string(wanted));
  };
  if (wanted.size() != actual.size()) throw Error(message());
  for (size_t d = 0; d < actual.size(); ++d) {
    if (actual[d] == wanted[d]) continue;
    if ((actual[d] - wanted[d]).is_constant()) throw Error(message());
    if (strictness == Strictness::Checked) builder_.require_equal(actual[d], wanted[d], message());
  }
}

void Reader::check(const Annotation& type, const Object& value, const std::string& what,
                   Strictness strictness) {
  if (value.as<ValueId>() != nullptr && opaque_.contains(value.as<ValueId>()->number)) return;
  if (!is_of_kind(value, type.kind)) {
    fail("{} is {}, which is not what its annotation says", what, describe(value));
  }
  if (type.kind == TypeKind::Tuple) {
    const Objects& items = *value.items();
    if (items.size() != type.fields.size()) {
      fail("{} is {}, but should have {} items", what, describe(value), type.fields.size());
    }
    for (size_t i = 0; i < items.size(); ++i) {
      check(type.fields[i], items[i], fmt::format("{}[{}]", what, i), strictness);
    }
    return;
  }
  if (type.kind == TypeKind::Tensor && type.dtype) {
    const DType actual = builder_.dtype(*value.as<ValueId>());
    if (actual != *type.dtype) {
      fail("{} is of {}, but should be of {}", what, to_string(actual), to_string(*type.dtype));
    }
  }
  if (type.kind == TypeKind::Number && value.as<Index>() == nullptr) return;
  if (const auto actual = dimensions_in(value)) check_dimensions(type, *actual, what, strictness);
}

Object Reader::match_cast(const Expr& call) {
  const Expr* operand = call.argument(0, "value");
  const Expr* written = call.argument(1, "ty");
  if (written == nullptr) written = call.keyword("struct_info");
  if (operand == nullptr || written == nullptr || call.items.size() != 3) {
    fail("R.match_cast takes a value and a type");
  }
  const Annotation type = read_annotation(*written, module_);
  Object value = evaluate(*operand);
  set_origin("match_cast", call.at);
  const auto* tensor = value.as<ValueId>();
  if (tensor != nullptr && opaque_.contains(tensor->number)) {
    return unknown_result(type, {UnknownCall{"match_cast"}, {*tensor}});
  }
  // Edited text must spell each shape as TVM does, with the sizes that the cast brings in.
  const bool keeps_spelling = trace_ != nullptr && frames_.size() == 1;
  learn_sizes(type, value, keeps_spelling);
  check(type, value, "the value", Strictness::Checked);
  if (tensor == nullptr || type.shape == nullptr) return value;
  return builder_.compute(dimensions_of(type),
                          [&](const Indices& i) { return builder_.at(*tensor, i); });
}

}  // namespace insitu::relax
