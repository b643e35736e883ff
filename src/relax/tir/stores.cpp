#include "relax/tir/stores.h"

#include <algorithm>
#include <unordered_map>
#include <utility>

#include "ops/shape.h"
#include "relax/literals.h"
#include "relax/tir/scope.h"

namespace insitu::relax {
namespace {

/// The most points that are tried to bound a loop whose extent varies.
constexpr int64_t kMaxBoundingPoints = 1 << 16;

constexpr size_t kMaxLoopDepth = 64;
constexpr size_t kMaxElementDepth = 1000;

/// Variables that build on one another nest deeper than any one line of text can.
void require_shallow(const Scalar& value) {
  std::unordered_map<const ScalarNode*, size_t> depths;
  visit(value, [&](const Scalar& node) {
    size_t depth = 1;
    for (const Scalar& argument : node->args) depth = std::max(depth, depths[argument.get()] + 1);
    if (depth > kMaxElementDepth)
      fail("this value is more than {} operations deep", kMaxElementDepth);
    depths[node.get()] = depth;
  });
}

bool is_one_of(std::string_view name, std::initializer_list<std::string_view> names) {
  return std::find(names.begin(), names.end(), name) != names.end();
}

[[noreturn]] void outside_subset(std::string_view what) {
  fail(ErrorCode::Unsupported,
       "{} is not supported: insitu reads unscheduled CPU loops, as LegalizeOps and FuseTIR make "
       "them",
       what.empty() ? "this statement" : what);
}

std::span<const Expr> one_or_many(const Expr& expr) {
  return expr.is_sequence() ? std::span(expr.items) : std::span(&expr, 1);
}

const Expr& required_argument(const Expr& call, size_t position, std::string_view keyword) {
  const Expr* found = call.argument(position, keyword);
  if (found == nullptr) fail("{} needs its {}", call.callee(), keyword);
  return *found;
}

/// The T.attr that TVM puts around loops that it wrote by hand. It changes no result.
bool is_hint(const Expr& call) {
  if (call.callee() != "T.attr") return false;
  return std::any_of(call.items.begin(), call.items.end(), [](const Expr& item) {
    const Expr& key =
        item.kind == Expr::Kind::Dict && item.items.size() == 2 ? item.items[0] : item;
    return key.text == "pragma_scope" || key.text == "extern_scope";
  });
}

/// Something free of axes that `extent` never exceeds.
Index extent_bound(const Index& extent) {
  Indices axes;
  collect_axes(extent, axes);
  const Indices shape = extents_of(axes);
  const int64_t points = product(shape).as_constant().value_or(INT64_MAX);
  Index bound = 0;
  for (int64_t point = 0; point < points && points <= kMaxBoundingPoints; ++point) {
    bound = max(bound, substitute(extent, axes, delinearize(point, shape)));
  }
  if (points <= kMaxBoundingPoints) return bound;
  for (const Index& candidate : shape) {
    if (provably_at_most(extent, candidate)) return candidate;
  }
  outside_subset("a loop whose extent varies with no evident bound");
}

/// A buffer as a parameter or a T.match_buffer declares it.
struct Declared {
  std::string name;
  Position at;
  const Expr* shape = nullptr;
  const Expr* dtype = nullptr;
};

/// `first` is the position of the shape among the call's arguments.
Declared declared_by(const std::string& name, const Expr& call, size_t first) {
  if (call.kind == Expr::Kind::Subscript) {
    return {name, call.at, &call.items[1], call.items.size() > 2 ? &call.items[2] : nullptr};
  }
  if (call.argument(first + 2, "data") != nullptr) outside_subset("a buffer over another's data");
  for (const char* keyword : {"strides", "layout"}) {
    if (call.keyword(keyword) != nullptr) outside_subset(fmt::format("a buffer with {}", keyword));
  }
  // A free variable there says only that the tensor may start anywhere.
  if (const Expr* offset = call.keyword("elem_offset");
      offset != nullptr && offset->kind != Expr::Kind::Name && offset->kind != Expr::Kind::String) {
    outside_subset("a buffer with a fixed elem_offset");
  }
  if (const Expr* scope = call.keyword("scope"); scope != nullptr && scope->text != "global") {
    outside_subset(fmt::format("the memory scope \"{}\"", scope->text));
  }
  return {name, call.at, &required_argument(call, first, "shape"),
          call.argument(first + 1, "dtype")};
}

class StoreReader {
 public:
  StoreReader(Builder& builder, const Module& module, const LoopCall& call)
      : builder_(builder), module_(module), call_(call) {}

  StoreList read() {
    LoopScope scope(module_, list_);
    bind_parameters(scope);
    run(call_.function.body, scope);
    for (const size_t result : list_.results) {
      const Buffer& buffer = list_.buffers[result];
      if (!buffer.is_argument && !list_.versions[buffer.version].store &&
          buffer.type.element_count() != 0) {
        builder_.fail("it never writes its result {}", buffer.name);
      }
    }
    return std::move(list_);
  }

 private:
  size_t add_buffer(const std::string& name, const TensorType& type, std::optional<ValueId> value) {
    list_.buffers.push_back({name, type, value.has_value(), list_.versions.size()});
    list_.versions.push_back({list_.buffers.size() - 1, value, {}, value.has_value()});
    return list_.buffers.size() - 1;
  }

  TensorType type_of(const Declared& buffer, const LoopScope& scope) const {
    TensorType type{buffer.dtype != nullptr ? dtype_literal(*buffer.dtype, module_) : DType::F32};
    for (const Expr& dimension : one_or_many(*buffer.shape)) {
      type.shape.push_back(scope.size(dimension));
      if (type.shape.back().uses_axes()) outside_subset("a buffer whose size varies in a loop");
      builder_.require_at_most(0, type.shape.back(),
                               fmt::format("{} has a negative size", buffer.name));
    }
    return type;
  }

  std::optional<Declared> buffer_of(const Parameter& parameter) const {
    const Expr& type = parameter.annotation;
    if (!type.items.empty() && type.items[0].is_name("T.Buffer"))
      return declared_by(parameter.name, type, 0);
    for (const Statement& statement : call_.function.body) {
      const Expr* handle = statement.value.argument(0, "param");
      if (statement.value.callee() == "T.match_buffer" && handle != nullptr &&
          handle->is_name(parameter.name)) {
        return declared_by(statement.target.text, statement.value, 1);
      }
    }
    if (!dtype_constructor(type.text))
      fail("the parameter {} is neither a buffer nor a number", parameter.name);
    return {};
  }

  /// Adds a buffer for each tensor among the arguments, and then for each fresh result.
  void add_call_buffers() {
    std::vector<std::optional<size_t>> buffers;
    for (const Object& argument : call_.arguments) {
      const auto* tensor = argument.as<ValueId>();
      buffers.emplace_back();
      if (tensor != nullptr) buffers.back() = add_buffer("", builder_.type(*tensor), *tensor);
    }
    if (call_.destinations.size() != call_.results.size()) {
      builder_.fail("inplace_indices needs one entry for each result");
    }
    for (size_t i = 0; i < call_.results.size(); ++i) {
      const int64_t index = call_.destinations[i];
      if (index == -1) {
        list_.results.push_back(add_buffer("", call_.results[i], {}));
        continue;
      }
      const auto buffer = index >= 0 && index < std::ssize(buffers)
                              ? buffers[static_cast<size_t>(index)]
                              : std::nullopt;
      if (!buffer) builder_.fail("argument {} is no tensor to write in place", index);
      if (std::count(list_.results.begin(), list_.results.end(), *buffer) > 0) {
        builder_.fail("two results are written over argument {}", index);
      }
      require_type(call_.results[i], list_.buffers[*buffer].type, fmt::format("result {}", i));
      list_.results.push_back(*buffer);
    }
  }

  void require_type(const TensorType& declared, const TensorType& given, const std::string& what) {
    if (declared == given) return;
    const std::string message = fmt::format("{} is declared as {}, but the call gives {}", what,
                                            to_string(declared), to_string(given));
    if (declared.dtype != given.dtype || declared.rank() != given.rank())
      throw builder_.error(message);
    for (size_t d = 0; d < given.rank(); ++d)
      builder_.require_equal(declared.shape[d], given.shape[d], message);
  }

  void bind_numbers(const std::vector<const Parameter*>& parameters, LoopScope& scope) const {
    std::vector<Element> numbers;
    for (const Object& argument : call_.arguments) {
      if (const auto* size = argument.as<Index>()) {
        numbers.push_back(index_element(*size));
      } else if (const auto* real = argument.as<double>()) {
        numbers.push_back({number(DType::F64, *real)});
      } else if (argument.as<ValueId>() == nullptr) {
        builder_.fail("{} cannot be passed to a loop-level function", describe(argument));
      }
    }
    if (numbers.size() != parameters.size()) {
      builder_.fail("it takes {} numbers, but the call gives {}", parameters.size(),
                    numbers.size());
    }
    for (size_t i = 0; i < numbers.size(); ++i) {
      scope.variables[parameters[i]->name] =
          converted(numbers[i], dtype_literal(parameters[i]->annotation, module_));
    }
  }

  void bind_parameters(LoopScope& scope) {
    add_call_buffers();
    std::vector<Declared> declared;
    std::vector<const Parameter*> numbers;
    for (const Parameter& parameter : call_.function.parameters) {
      if (const auto buffer =
              located(module_, parameter.at, [&] { return buffer_of(parameter); })) {
        declared.push_back(*buffer);
      } else {
        numbers.push_back(&parameter);
      }
    }
    if (declared.size() != list_.buffers.size()) {
      builder_.fail("it takes {} buffers, but the call gives {}, results included", declared.size(),
                    list_.buffers.size());
    }
    bind_numbers(numbers, scope);
    for (size_t i = 0; i < declared.size(); ++i) {
      list_.buffers[i].name = declared[i].name;
      scope.buffers[declared[i].name] = i;
      const std::span<const Expr> dimensions = one_or_many(*declared[i].shape);
      const Indices& shape = list_.buffers[i].type.shape;
      for (size_t d = 0; d < dimensions.size() && d < shape.size(); ++d) {
        const auto name = unbound_size(dimensions[d], module_, scope.size_lookup());
        if (name) scope.variables[*name] = index_element(shape[d]);
      }
    }
    for (size_t i = 0; i < declared.size(); ++i) {
      located(module_, declared[i].at, [&] {
        require_type(type_of(declared[i], scope), list_.buffers[i].type, declared[i].name);
      });
    }
  }

  void run(const Statements& statements, LoopScope& scope) {
    for (const Statement& statement : statements) {
      located(module_, statement.at, [&] { run(statement, scope); });
    }
  }

  void run(const Statement& statement, LoopScope& scope) {
    switch (statement.kind) {
      case Statement::Kind::Assign:
        return assign(statement, scope);
      case Statement::Kind::Evaluate:
        return declare(statement.value, scope);
      case Statement::Kind::For:
        return run_loops(statement, scope);
      case Statement::Kind::With:
        return run_block(statement, scope);
      case Statement::Kind::If: {
        const Element condition = converted(scope.evaluate(statement.value), DType::Bool);
        run_if(statement.body, condition, scope);
        return run_if(statement.otherwise, apply_to_elements("not", {condition}), scope);
      }
      case Statement::Kind::Assert:
        return require(statement.value, scope);
      case Statement::Kind::Return:
        outside_subset("return");
    }
  }

  void require(const Expr& assertion, LoopScope& scope) {
    const std::span<const Expr> parts = one_or_many(assertion);
    const bool compares = !parts.empty() && parts[0].kind == Expr::Kind::Operator &&
                          is_one_of(parts[0].text, {"<", "<=", ">", ">=", "=="});
    const Indices facts = compares ? scope.evaluate(parts[0]).if_true : Indices();
    if (facts.empty() || !scope.axes.empty() || !scope.conditions.empty()) {
      outside_subset("an assert that is not a comparison of sizes, outside any loop,");
    }
    const std::string message = parts.size() > 1 ? parts[1].text : "an assert fails";
    for (const Index& fact : facts) builder_.require_at_most(0, fact, message);
  }

  void run_if(const Statements& body, const Element& condition, LoopScope scope) {
    scope.conditions.push_back(condition);
    run(body, scope);
  }

  static void declare(const Expr& call, LoopScope& scope) {
    const std::string_view name = call.callee();
    if (name == "T.where") {
      scope.conditions.push_back(
          converted(scope.evaluate(required_argument(call, 0, "predicate")), DType::Bool));
    } else if (name == "T.evaluate") {
      scope.evaluate(required_argument(call, 0, "value"));
    } else if (!is_hint(call) && !is_one_of(name, {"T.func_attr", "T.reads", "T.writes",
                                                   "T.block_attr", "T.sblock_attr"})) {
      outside_subset(name);
    }
  }

  void run_block(const Statement& statement, LoopScope scope) {
    const std::string_view name = statement.value.callee();
    if (name == "T.init") {
      const Indices& reducing = scope.reduction_axes;
      std::erase_if(scope.axes, [&](const Index& axis) {
        return std::count(reducing.begin(), reducing.end(), axis) > 0;
      });
      std::erase_if(scope.conditions,
                    [&](const Element& condition) { return uses_any(condition.scalar, reducing); });
    } else if (name == "T.block" || name == "T.sblock") {
      scope.reduction_axes.clear();
    } else if (!is_hint(statement.value)) {
      outside_subset(name);
    }
    run(statement.body, scope);
  }

  /// The first value and the count of each loop.
  static std::vector<std::pair<Index, Index>> ranges_of(const Expr& call, const LoopScope& scope) {
    const std::string_view name = call.callee();
    // LegalizeOps itself marks the loops of a scatter as parallel.
    if (!is_one_of(name, {"T.grid", "range", "T.serial", "T.parallel"})) outside_subset(name);
    Indices bounds;
    for (size_t i = 0; const Expr* bound = call.argument(i, ""); ++i)
      bounds.push_back(scope.size(*bound));
    for (const Expr& item : call.items) {
      if (item.kind == Expr::Kind::Keyword)
        outside_subset(fmt::format("a loop with {}", item.text));
    }
    std::vector<std::pair<Index, Index>> ranges;
    if (name == "T.grid" || bounds.size() == 1) {
      for (const Index& count : bounds) ranges.emplace_back(0, count);
    } else if (bounds.size() == 2) {
      ranges.emplace_back(bounds[0], bounds[1] - bounds[0]);
    } else {
      outside_subset("a loop with a step");
    }
    return ranges;
  }

  /// A buffer's dimension cannot be negative, though its formula may not show that.
  Index trip_count(const Index& count) const {
    const bool is_dimension =
        std::any_of(list_.buffers.begin(), list_.buffers.end(), [&](const Buffer& buffer) {
          return std::count(buffer.type.shape.begin(), buffer.type.shape.end(), count) > 0;
        });
    return is_dimension ? count : max(count, 0);
  }

  void run_loops(const Statement& statement, LoopScope scope) {
    const auto ranges = ranges_of(statement.value, scope);
    const std::span<const Expr> names = one_or_many(statement.target);
    if (names.size() != ranges.size()) fail("{} loops need as many variables", ranges.size());
    if (scope.axes.size() + names.size() > kMaxLoopDepth)
      fail("loops are nested more than {} deep", kMaxLoopDepth);
    for (size_t i = 0; i < names.size(); ++i) {
      const auto& [first, count] = ranges[i];
      Index step = 0;
      if (count != 1) {
        step = Index::axis(count.uses_axes() ? extent_bound(count) : trip_count(count));
        scope.axes.push_back(step);
      }
      if (count.uses_axes()) {
        scope.conditions.push_back(
            apply_to_elements("<", {index_element(step), index_element(count)}));
      }
      scope.variables[names[i].text] = index_element(first + step);
    }
    run(statement.body, scope);
  }

  static void bind_axes(const Statement& statement, LoopScope& scope) {
    const Expr& call = statement.value;
    const std::string_view kind = call.callee().substr(std::string_view("T.axis.").size());
    const std::span<const Expr> names = one_or_many(statement.target);
    const std::span<const Expr> values = one_or_many(required_argument(call, 1, "binding"));
    const bool reduces = kind == "reduce" || kind == "R";
    const std::string kinds =
        kind == "remap" ? required_argument(call, 0, "kinds").text : (reduces ? "R" : "S");
    if (names.size() != values.size() || names.size() != kinds.size()) {
      fail("{} needs a kind and a value for each variable", call.callee());
    }
    std::vector<Element> elements;
    for (const Expr& value : values) elements.push_back(scope.evaluate(value));
    for (size_t i = 0; i < names.size(); ++i) {
      const std::optional<Index>& index = elements[i].index;
      if (kinds[i] == 'R' && index) collect_axes(*index, scope.reduction_axes);
      scope.variables[names[i].text] = elements[i];
    }
  }

  void assign(const Statement& statement, LoopScope& scope) {
    const std::string& name = statement.target.text;
    const std::string_view callee = statement.value.callee();
    if (!statement.value || declares_sizes(statement.value)) return;
    if (statement.target.kind == Expr::Kind::Subscript) return add_store(statement, scope);
    if (callee.starts_with("T.axis.")) return bind_axes(statement, scope);
    if (statement.target.kind != Expr::Kind::Name) outside_subset("");
    if (callee == "T.match_buffer") {
      if (!scope.axes.empty() || !scope.buffers.contains(name))
        outside_subset("T.match_buffer of a region");
    } else if (is_one_of(callee, {"T.alloc_buffer", "T.sblock_alloc_buffer", "T.decl_buffer"})) {
      scope.buffers[name] =
          add_buffer(name, type_of(declared_by(name, statement.value, 0), scope), {});
    } else if (is_one_of(callee, {"T.launch_thread", "T.env_thread", "T.allocate", "T.Buffer"})) {
      outside_subset(callee);
    } else {
      const Expr& type = statement.annotation;
      const auto dtype =
          dtype_constructor(type.kind == Expr::Kind::Subscript ? type.items[1].text : type.text);
      const Element value = scope.evaluate(statement.value);
      require_shallow(value.scalar);
      if (scope.variables.contains(name) && !scope.axes.empty() && !statement.annotation) {
        outside_subset(fmt::format("assigning again to {} in a loop", name));
      }
      scope.variables[name] = dtype ? converted(value, *dtype) : value;
    }
  }

  void add_store(const Statement& statement, LoopScope& scope) {
    const auto [number, indices] = scope.access(statement.target);
    Buffer& buffer = list_.buffers[number];
    Store store{statement.at, buffer.version, list_.versions.size(), scope.axes};
    store.value = converted(scope.evaluate(statement.value), buffer.type.dtype).scalar;
    for (const Element& condition : scope.conditions) {
      // An inner condition may load only where the outer ones hold.
      store.condition = store.condition
                            ? guard(store.condition, condition.scalar, integer(DType::Bool, 0))
                            : condition.scalar;
    }
    bool from_arguments = list_.versions[buffer.version].depends_on_arguments ||
                          scope.depends_on_arguments(store.value) ||
                          (store.condition && scope.depends_on_arguments(store.condition));
    for (size_t d = 0; d < indices.size(); ++d) {
      const std::optional<Index>& index = indices[d].index;
      if (index && LoopScope::stays_within(indices[d], buffer.type.shape[d], {})) {
        store.write.push_back(*index);
        continue;
      }
      const Scalar position = scope.position_of(indices[d], number, d);
      from_arguments = from_arguments || scope.depends_on_arguments(position);
      store.write.push_back(Index::axis(buffer.type.shape[d]));
      store.lookups.push_back(
          {store.write.back(),
           store.condition ? guard(store.condition, position, index_value(0)) : position});
    }
    require_no_stray_axes(store, scope);
    buffer.version = store.version;
    list_.versions.push_back({number, {}, list_.stores.size(), from_arguments});
    list_.stores.push_back(std::move(store));
  }

  /// T.init has left the reduction's loops.
  static void require_no_stray_axes(const Store& store, const LoopScope& scope) {
    Indices left = scope.reduction_axes;
    std::erase_if(left, [&](const Index& axis) {
      return std::count(store.axes.begin(), store.axes.end(), axis) > 0;
    });
    bool stray = uses_any(store.value, left);
    for (const Index& index : store.write) stray = stray || uses_any(index_value(index), left);
    for (const LookupAxis& looked_up : store.lookups)
      stray = stray || uses_any(looked_up.position, left);
    if (stray) outside_subset("a T.init that varies with a loop of its reduction");
  }

  Builder& builder_;
  const Module& module_;
  const LoopCall& call_;
  StoreList list_;
};

}  // namespace

StoreList read_stores(Builder& builder, const Module& module, const LoopCall& call) {
  return StoreReader(builder, module, call).read();
}

}  // namespace insitu::relax
