#include "onnx/values.h"

#include <cstring>

#include "ops/creation.h"
#include "runtime/elements.h"
#include "support/suggest.h"

namespace insitu::onnx {
namespace {

/// The most elements of an input whose values a model is compiled for.
constexpr int64_t kMaxKnownElements = 64;
constexpr int64_t kMaxListLength = 1 << 16;

void ask_for_inputs(const Call& call, ValueId value, std::string_view what, bool floats_too) {
  std::vector<std::string> names;
  for (const std::string& name : call.builder().inputs_behind(value)) {
    const std::optional<TensorType> type = call.surroundings().unknown_input(name);
    if (!type) continue;
    const std::optional<int64_t> count = type->element_count().as_constant();
    // A vector of unknown length may well be a list of axes, but hardly one of sizes to bind.
    const bool small = count ? *count <= kMaxKnownElements : floats_too && type->rank() == 1;
    if (!small || (is_float(type->dtype) && !floats_too)) return;
    names.push_back(name);
  }
  if (names.empty()) return;
  std::string message = fmt::format("{}: the values of {} decide its {}", call.node().op_type,
                                    list_names(names), what);
  throw NeedsInputValues(std::move(names), std::move(message), call.place());
}

int64_t list_length(Call& call, ValueId value, std::string_view what) {
  const Index count = product(call.builder().shape(value));
  if (!count.is_constant()) ask_for_inputs(call, value, what, true);
  const int64_t length = fixed_size(call, count, fmt::format("the length of its {}", what));
  if (length > kMaxListLength) call.fail("its {} cannot have {} elements", what, length);
  return length;
}

Tensor known_tensor(Call& call, ValueId value, std::string_view what) {
  list_length(call, value, what);
  if (std::optional<Tensor> tensor = call.builder().try_constant(value)) return *tensor;
  ask_for_inputs(call, value, what, true);
  call.fail("its {} must be known before the model runs{}", what, call.builder().remedy_for(value));
}

void require_integers(const Call& call, ValueId value, std::string_view what) {
  const DType dtype = call.builder().dtype(value);
  if (is_float(dtype)) call.fail("its {} must be integers, not {}", what, to_string(dtype));
}

template <typename T>
T only_entry(const Call& call, const std::vector<T>& list, std::string_view what) {
  if (list.size() != 1) call.fail("its {} must be one number, not {}", what, list.size());
  return list[0];
}

std::optional<Index> try_index(Builder& builder, ValueId scalar) {
  if (const std::optional<Indices> elements = builder.try_elements(scalar)) return elements->at(0);
  if (const std::optional<Tensor> tensor = builder.try_constant(scalar)) {
    return integer_at(*tensor, 0);
  }
  return {};
}

template <typename T>
Tensor tensor_holding(DType dtype, const std::vector<T>& items, bool is_scalar) {
  Tensor tensor = Tensor::allocate(dtype, is_scalar ? Integers{} : Integers{std::ssize(items)});
  if (!items.empty()) std::memcpy(tensor.data, items.data(), tensor.byte_count());
  return tensor;
}

int count_extremes(const Index& x) {
  int count = 0;
  for (const Term& term : x.terms()) {
    for (const Atom& atom : term.atoms) {
      count += static_cast<int>(atom->kind == AtomKind::Min || atom->kind == AtomKind::Max) +
               count_extremes(atom->left) + count_extremes(atom->right);
    }
  }
  return count;
}

Index element_as_size(Call& call, const Element& element, std::string_view what,
                      std::optional<Index> bound) {
  Builder& builder = call.builder();
  if (!element.index) return as_size(builder, element.scalar, std::move(bound));
  builder.require_at_most(0, *element.index, fmt::format("its {} must not be negative", what));
  return *element.index;
}

}  // namespace

Integers known_integers(Call& call, ValueId value, std::string_view what) {
  require_integers(call, value, what);
  Integers list;
  if (const std::optional<Indices> elements = call.builder().try_elements(value)) {
    for (const Index& element : *elements) {
      if (element.is_constant()) list.push_back(element.constant_term());
    }
    if (list.size() == elements->size()) return list;
  }
  const Tensor tensor = known_tensor(call, value, what);
  list.resize(tensor.element_count());
  for (int64_t i = 0; i < std::ssize(list); ++i) list[i] = integer_at(tensor, i);
  return list;
}

int64_t known_integer(Call& call, ValueId value, std::string_view what) {
  return only_entry(call, known_integers(call, value, what), what);
}

std::vector<double> known_reals(Call& call, ValueId value, std::string_view what) {
  const Tensor tensor = known_tensor(call, value, what);
  std::vector<double> list(tensor.element_count());
  for (int64_t i = 0; i < std::ssize(list); ++i) list[i] = real_at(tensor, i);
  return list;
}

double known_real(Call& call, ValueId value, std::string_view what) {
  return only_entry(call, known_reals(call, value, what), what);
}

std::optional<double> constant_real(Builder& builder, ValueId value) {
  if (product(builder.shape(value)) != 1) return {};
  if (const std::optional<Indices> elements = builder.try_elements(value)) {
    if (!elements->at(0).is_constant()) return {};
    return static_cast<double>(elements->at(0).constant_term());
  }
  const std::optional<Tensor> tensor = builder.try_constant(value);
  return tensor ? std::optional(real_at(*tensor, 0)) : std::nullopt;
}

void prefer_known(Call& call, ValueId value, std::string_view what) {
  ask_for_inputs(call, value, what, false);
}

Index tidied(Call& call, const Index& size) {
  Indices symbols;
  collect_sizes(size, symbols);
  Index tidy = size;
  for (const Index& symbol : symbols) {
    if (!call.surroundings().is_input_size(symbol)) continue;
    const Index simpler =
        substitute(substitute(tidy, {symbol}, {symbol + 1}), {symbol}, {symbol - 1});
    if (count_extremes(simpler) >= count_extremes(tidy)) continue;
    call.builder().require({Require::Relation::AtMost, 1, symbol,
                            fmt::format("the size '{}' was taken not to be 0", symbol.name()),
                            true});
    tidy = simpler;
  }
  return tidy;
}

std::vector<Element> elements_of(Call& call, ValueId value, std::string_view what) {
  Builder& builder = call.builder();
  require_integers(call, value, what);
  std::vector<Element> elements(list_length(call, value, what));
  const std::optional<Indices> all = builder.try_elements(value);
  if (!all) prefer_known(call, value, what);
  for (int64_t i = 0; i < std::ssize(elements); ++i) {
    const Scalar scalar = cast(DType::I64, builder.at(value, delinearize(i, builder.shape(value))));
    const std::optional<Index> index =
        all ? all->at(i) : try_index(builder, ops::full(builder, {}, scalar));
    elements[i] = {index ? std::optional(tidied(call, *index)) : std::nullopt, scalar};
  }
  return elements;
}

Index as_size(Builder& builder, const Scalar& count, std::optional<Index> bound) {
  const ValueId scalar = ops::full(builder, {}, count);
  if (const std::optional<Index> index = try_index(builder, scalar)) {
    builder.require_at_most(0, *index, "a size must not be negative");
    return *index;
  }
  return builder.bind_size(scalar, std::move(bound));
}

Indices sizes_in(Call& call, ValueId value, std::string_view what) {
  Indices sizes;
  for (const Element& element : elements_of(call, value, what)) {
    sizes.push_back(element_as_size(call, element, what, {}));
  }
  return sizes;
}

Index size_in(Call& call, ValueId value, std::string_view what, std::optional<Index> bound) {
  const Element element = only_entry(call, elements_of(call, value, what), what);
  return element_as_size(call, element, what, std::move(bound));
}

Indices offsets_in(Call& call, ValueId value, std::string_view what) {
  const Scalar zero = integer(DType::I64, 0);
  Indices offsets;
  for (const Element& element : elements_of(call, value, what)) {
    if (element.index) {
      offsets.push_back(*element.index);
      continue;
    }
    const Index above = as_size(call.builder(), max(element.scalar, zero));
    offsets.push_back(above - as_size(call.builder(), max(-element.scalar, zero)));
  }
  return offsets;
}

std::optional<Integers> attribute_or_input(Call& call, const std::string& name, size_t position,
                                           int64_t moved_in) {
  if (call.opset() < moved_in) {
    return call.has(name) ? std::optional(call.integers(name)) : std::nullopt;
  }
  if (!call.has_input(position)) return {};
  return known_integers(call, call.input(position), name);
}

Tensor tensor_of(const Integers& items, bool is_scalar) {
  return tensor_holding(DType::I64, items, is_scalar);
}

Tensor tensor_of(const std::vector<float>& items, bool is_scalar) {
  return tensor_holding(DType::F32, items, is_scalar);
}

int64_t fixed_size(const Call& call, const Index& size, std::string_view what) {
  if (size.is_constant()) return size.constant_term();
  const ValueId value = ops::full(call.builder(), {}, index_value(size));
  ask_for_inputs(call, value, "sizes", false);
  call.fail("{} must be fixed, but is {}{}", what, to_string(size),
            call.builder().remedy_for(value));
}

}  // namespace insitu::onnx
