#include "onnx/call.h"

#include <algorithm>

#include "onnx/narrow.h"
#include "onnx/sequences.h"
#include "onnx/table.h"
#include "onnx/values.h"
#include "ops/loop.h"
#include "ops/shape.h"
#include "support/suggest.h"

namespace insitu::onnx {
namespace {

const NarrowType* narrow_type_of(Surroundings& surroundings, const Item& item) {
  const auto* value = std::get_if<ValueId>(&item);
  if (value == nullptr || !surroundings.narrow_types().contains(*value)) return nullptr;
  return surroundings.narrow_types().at(*value);
}

}  // namespace

Call::Call(Builder& builder, Surroundings& surroundings, const NodeProto& node, Items inputs,
           std::map<std::string, const Attribute*> attributes, int64_t opset, Place place)
    : builder_(builder),
      surroundings_(surroundings),
      node_(node),
      inputs_(std::move(inputs)),
      attributes_(std::move(attributes)),
      opset_(opset),
      place_(std::move(place)),
      read_inputs_(inputs_.size()) {
  restore_origin();
}

Items Call::inline_graph(const GraphProto& graph, const Items& arguments, const Index& trip) {
  if (graph.inputs.size() != arguments.size()) {
    fail("its subgraph takes {} inputs, but must take {}", graph.inputs.size(), arguments.size());
  }
  Items outputs = surroundings_.inline_graph(graph, arguments, trip);
  restore_origin();
  for (const Item& output : outputs) {
    if (const NarrowType* type = narrow_type_of(surroundings_, output)) {
      fail(ErrorCode::Unsupported, "the type {} is not supported for the result of a subgraph",
           element_type_name(type->element_type));
    }
  }
  return outputs;
}

Items Call::delegate_all(const std::string& name, Items inputs) {
  Call inner(builder_, surroundings_, node_, std::move(inputs), attributes_, kNewestOpset, place_);
  Items outputs = operator_table().all().at(name).import(inner);
  read_attributes_.merge(inner.read_attributes_);
  return outputs;
}

ValueId Call::delegate(const std::string& name, Items inputs) {
  return as_tensor(delegate_all(name, std::move(inputs)).at(0));
}

ValueId Call::apply(const std::string& name, Items inputs, const Attributes& attributes,
                    int64_t opset) {
  Call inner(builder_, surroundings_, node_, std::move(inputs), {}, opset, place_);
  for (const auto& [key, value] : attributes) inner.attributes_[key] = &value;
  return as_tensor(operator_table().all().at(name).import(inner).at(0));
}

void Call::require_all_read() const {
  // The importer reads all that ONNX defines, but ONNX Runtime's operators gain more at any time.
  const std::string verdict = node_.domain == "com.microsoft"
                                  ? "is not supported"
                                  : fmt::format("has no meaning here in opset {}", opset_);
  for (const auto& [name, value] : attributes_) {
    if (read_attributes_.contains(name)) continue;
    fail("the attribute '{}' {}{}", name, verdict,
         did_you_mean(name, {read_attributes_.begin(), read_attributes_.end()}));
  }
  for (size_t i = 0; i < inputs_.size(); ++i) {
    if (read_inputs_[i] || !has_input(i)) continue;
    fail("input {} ('{}') {}", i, node_.inputs[i], verdict);
  }
}

bool Call::has_input(size_t position) const {
  return position < inputs_.size() && !std::holds_alternative<std::monostate>(inputs_[position]);
}

Item Call::item(size_t position) {
  if (position >= inputs_.size()) return {};
  read_inputs_[position] = true;
  return inputs_[position];
}

ValueId Call::as_tensor(const Item& item) const {
  if (const auto* value = std::get_if<ValueId>(&item)) return *value;
  fail("found {} where only a tensor is supported",
       std::holds_alternative<std::monostate>(item) ? "an empty optional" : "a sequence");
}

const NarrowType* Call::narrow_type(size_t position) const {
  return has_input(position) ? narrow_type_of(surroundings_, inputs_[position]) : nullptr;
}

ValueId Call::as_narrow(ValueId codes, const NarrowType* type) {
  if (type != nullptr) surroundings_.narrow_types()[codes] = type;
  return codes;
}

ValueId Call::input(size_t position) {
  if (!has_input(position)) fail("input {} is missing", position);
  return as_tensor(item(position));
}

ValueId Call::input(size_t position, size_t rank) {
  const ValueId value = input(position);
  ops::require_rank(builder_, value, rank, fmt::format("input {}", position));
  return value;
}

ValueId Call::float_input(size_t position) {
  const ValueId value = input(position);
  ops::require_float(builder_, value);
  return value;
}

ValueId Call::float_input(size_t position, size_t rank) {
  input(position, rank);
  return float_input(position);
}

ValueId Call::integer_input(size_t position) {
  const ValueId value = input(position);
  if (!is_integer(builder_.dtype(value))) {
    fail("input {} must hold integers, but is {}", position, to_string(builder_.type(value)));
  }
  return value;
}

std::optional<ValueId> Call::optional_input(size_t position) {
  if (!has_input(position)) return {};
  return input(position);
}

ValueIds Call::all_inputs() {
  ValueIds values = {input(0)};
  for (size_t i = 1; i < inputs_.size(); ++i) values.push_back(input(i));
  return values;
}

ValueIds Call::sequence(size_t position) {
  const Item found = item(position);
  if (const std::optional<Index> length = held_length(builder_, found)) {
    ValueIds rows(fixed_size(*this, *length, "the length of its sequence"));
    const ValueId all = rows_of(builder_, found);
    for (int64_t i = 0; i < std::ssize(rows); ++i) rows[i] = ops::row_at(builder_, all, 0, i);
    return rows;
  }
  if (!std::holds_alternative<ValueIds>(found)) fail("input {} must be a sequence", position);
  return std::get<ValueIds>(found);
}

Scalar Call::only_element(ValueId value) const {
  builder_.require_equal(product(builder_.shape(value)), 1, "a scalar must have one element");
  return builder_.at(value, Indices(builder_.rank(value), 0));
}

bool Call::wants_output(size_t position) const {
  return position < node_.outputs.size() && !node_.outputs[position].empty();
}

template <typename T>
const T* Call::find(const std::string& name, const char* kind, bool required) {
  read_attributes_.insert(name);
  const auto found = attributes_.find(name);
  if (found == attributes_.end()) {
    if (required) fail("the attribute '{}' is missing", name);
    return nullptr;
  }
  const T* value = std::get_if<T>(found->second);
  if (value == nullptr) fail("the attribute '{}' must be {}", name, kind);
  return value;
}

int64_t Call::integer(const std::string& name, std::optional<int64_t> otherwise) {
  const auto* value = find<int64_t>(name, "an integer", !otherwise);
  return value != nullptr ? *value : otherwise.value_or(0);
}

int64_t Call::positive(const std::string& name, std::optional<int64_t> otherwise) {
  const int64_t value = integer(name, otherwise);
  if (value < 1 || value > INT32_MAX) fail("the attribute '{}' cannot be {}", name, value);
  return value;
}

// Engines do not agree on whether any other number is true.
bool Call::flag(const std::string& name, bool otherwise) {
  const int64_t value = integer(name, otherwise ? 1 : 0);
  if (value != 0 && value != 1) fail("the attribute '{}' must be 0 or 1, not {}", name, value);
  return value == 1;
}

double Call::real(const std::string& name, std::optional<double> otherwise) {
  const auto* value = find<float>(name, "a float", !otherwise);
  return value != nullptr ? *value : otherwise.value_or(0);
}

std::string Call::text(const std::string& name) {
  return *find<std::string>(name, "a string", true);
}

Integers Call::integers(const std::string& name) {
  const auto* list = find<Integers>(name, "a list of integers", false);
  return list != nullptr ? *list : Integers();
}

std::vector<float> Call::reals(const std::string& name) {
  const auto* list = find<std::vector<float>>(name, "a list of floats", false);
  return list != nullptr ? *list : std::vector<float>();
}

std::vector<std::string> Call::texts(const std::string& name) {
  const auto* list = find<std::vector<std::string>>(name, "a list of strings", false);
  return list != nullptr ? *list : std::vector<std::string>();
}

Tensor Call::tensor(const std::string& name) {
  const TensorProto& stored = *find<TensorProto>(name, "a tensor", true);
  if (!stored.tensor || !dtype_of(stored.element_type)) {
    fail(ErrorCode::Unsupported, "the type {} is not supported",
         element_type_name(stored.element_type));
  }
  return *stored.tensor;
}

ValueId Call::constant(const std::string& name) {
  const TensorProto& stored = *find<TensorProto>(name, "a tensor", true);
  if (!stored.tensor)
    fail(ErrorCode::Unsupported, "the type {} is not supported",
         element_type_name(stored.element_type));
  return as_narrow(stored_value(builder_, stored), find_narrow_type(stored.element_type));
}

void Call::require_default(const std::string& name, int64_t value) {
  if (const int64_t given = integer(name, value); given != value) {
    fail(ErrorCode::Unsupported, "{}={} is not supported, only {}", name, given, value);
  }
}

const GraphProto& Call::graph(const std::string& name) {
  return **find<std::shared_ptr<const GraphProto>>(name, "a graph", true);
}

DType Call::dtype(const std::string& name, std::optional<DType> otherwise) {
  const int64_t element_type = otherwise ? integer(name, 0) : integer(name);
  const std::optional<DType> found = element_type == 0 ? otherwise : dtype_of(element_type);
  if (!found)
    fail(ErrorCode::Unsupported, "the type {} is not supported", element_type_name(element_type));
  return *found;
}

std::string_view Call::choice(const std::string& name,
                              std::initializer_list<std::string_view> choices) {
  const auto* value = find<std::string>(name, "a string", false);
  if (value == nullptr || value->empty()) return *choices.begin();
  const auto* found = std::find(choices.begin(), choices.end(), *value);
  if (found == choices.end()) {
    fail("the attribute '{}' is '{}', but the choices are {}", name, *value,
         list_names({choices.begin(), choices.end()}));
  }
  return *found;
}

}  // namespace insitu::onnx
