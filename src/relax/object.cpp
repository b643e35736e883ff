#include "relax/object.h"

#include <algorithm>

#include "relax/expression_parser.h"

namespace insitu::relax {
namespace {

constexpr size_t kMaxTupleWeight = 1'000'000;

}  // namespace

const Objects* Object::items() const {
  const auto* tuple = as<Tuple>();
  return tuple != nullptr ? tuple->items.get() : nullptr;
}

Object tuple_of(Objects items) {
  Tuple tuple;
  for (const Object& item : items) {
    const auto* inner = item.as<Tuple>();
    tuple.weight += inner != nullptr ? inner->weight : 1;
    if (inner != nullptr) tuple.depth = std::max(tuple.depth, inner->depth + 1);
  }
  if (tuple.weight > kMaxTupleWeight) fail("a tuple holds more than {} items", kMaxTupleWeight);
  if (tuple.depth > kMaxNesting) fail("a tuple is nested more than {} levels deep", kMaxNesting);
  tuple.items = std::make_shared<const Objects>(std::move(items));
  return tuple;
}

Object tuple_of(const ValueIds& tensors) {
  return tuple_of(Objects(tensors.begin(), tensors.end()));
}

Object shape_object(const Indices& shape) {
  Object object = tuple_of(Objects(shape.begin(), shape.end()));
  std::get<Tuple>(object.value).is_shape = true;
  return object;
}

void collect_tensors(const Object& object, ValueIds& found) {
  if (const auto* tensor = object.as<ValueId>()) found.push_back(*tensor);
  if (const Objects* items = object.items()) {
    for (const Object& item : *items) collect_tensors(item, found);
  }
}

std::string describe(const Object& object) {
  if (const auto* flag = object.as<bool>()) return *flag ? "True" : "False";
  if (const auto* size = object.as<Index>()) return to_string(*size);
  if (const auto* real = object.as<double>()) return fmt::format("{}", *real);
  if (const auto* text = object.as<std::string>()) return fmt::format("\"{}\"", *text);
  if (const auto* tuple = object.as<Tuple>()) {
    return fmt::format("a {} of {}", tuple->is_shape ? "shape" : "tuple", tuple->items->size());
  }
  if (object.as<ValueId>() != nullptr) return "a tensor";
  return object.is_none() ? "None" : "a function";
}

}  // namespace insitu::relax
