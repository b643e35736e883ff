// Calls: of operators, of the module's functions, of loop-level functions, and of unknown ones.

#include <algorithm>

#include "relax/constants.h"
#include "relax/literals.h"
#include "relax/reader.h"
#include "relax/tir/call.h"
#include "support/suggest.h"

namespace insitu::relax {
namespace {

constexpr int64_t kMaxInlinedCalls = 100'000;

bool is_external_call(std::string_view name) {
  return name == "R.call_packed" || name == "R.call_pure_packed" || name == "R.call_dps_packed" ||
         name == "R.call_inplace_packed" || name == "R.call_builtin_with_ctx" ||
         name == "R.call_py_func";
}

/// The type of a call's results, under its newer or its older name.
const Expr* result_type_of(const Expr& call, size_t position) {
  for (const char* keyword : {"out_ty", "out_sinfo", "ty_args", "sinfo_args"}) {
    if (const Expr* found = call.argument(position, keyword)) return found;
  }
  return nullptr;
}

void allow_keywords(const Expr& call, const std::vector<std::string>& names) {
  for (const Expr& item : call.items) {
    if (item.kind == Expr::Kind::Keyword &&
        std::count(names.begin(), names.end(), item.text) == 0) {
      fail("{} has no argument '{}'{}", call.callee(), item.text, did_you_mean(item.text, names));
    }
  }
}

Objects items_or_one(const Object& value) {
  return value.items() != nullptr ? *value.items() : Objects{value};
}

/// T.int64(3), T.float32(0.5), T.min(n, 4) and the like.
Object number_from_call(std::string_view name, const std::vector<GivenArgument>& given) {
  const std::optional<DType> dtype = dtype_constructor(name);
  if (dtype && given.size() == 1) {
    const auto* size = given[0].value.as<Index>();
    const bool converts = is_float(*dtype) && size != nullptr && size->is_constant();
    return converts ? Object(static_cast<double>(size->constant_term())) : given[0].value;
  }
  if (name == "T.Cast" && given.size() == 2) return given[1].value;
  if (name == "len" && given.size() == 1 && given[0].value.items() != nullptr) {
    return Index(std::ssize(*given[0].value.items()));
  }
  Indices sizes;
  for (const GivenArgument& argument : given) {
    if (const auto* size = argument.value.as<Index>()) sizes.push_back(*size);
  }
  const auto size = sizes.size() == given.size() ? apply_to_sizes(name, sizes) : std::nullopt;
  if (!size) fail(ErrorCode::Unsupported, "{} is not supported here", name);
  return *size;
}

}  // namespace

Object Reader::traced(const Expr& expr, Object result, bool is_replaceable) {
  if (trace_ == nullptr || frames_.size() > 1) return result;
  ValueIds tensors;
  collect_tensors(result, tensors);
  if (tensors.empty()) {
    trace_->calls.erase(&expr);
  } else {
    trace_->calls[&expr].result = result;
    trace_->calls[&expr].is_replaceable = is_replaceable;
  }
  return result;
}

void Reader::trace_argument(const Expr& site, const Expr& argument, const Object& value) {
  if (trace_ == nullptr || frames_.size() > 1) return;
  ValueIds tensors;
  collect_tensors(value, tensors);
  if (!tensors.empty()) trace_->calls[&site].arguments.emplace_back(&argument, value);
}

std::vector<GivenArgument> Reader::evaluate_arguments(const Expr& call) {
  std::vector<GivenArgument> given;
  for (size_t i = 1; i < call.items.size(); ++i) {
    const Expr& item = call.items[i];
    const bool keyword = item.kind == Expr::Kind::Keyword;
    const Expr& argument = keyword ? item.items[0] : item;
    given.push_back({keyword ? item.text : std::string_view(), evaluate(argument)});
    trace_argument(call, argument, given.back().value);
  }
  return given;
}

Object Reader::evaluate_call(const Expr& call) {
  const Expr& callee = call.items[0];
  const std::string name(call.callee());
  if (name == "R.const") {
    set_origin("const", call.at);
    return builder_.constant(constant_literal(call, module_));
  }
  if (name == "R.match_cast") return traced(call, match_cast(call), false);
  if (name == "R.call_tir") return traced(call, call_loops(call, false), true);
  if (name == "R.call_tir_inplace") return traced(call, call_loops(call, true), false);
  if (is_external_call(name)) return traced(call, call_unknown(call), false);
  if (name == "R.tuple" || name == "R.emit") {
    Objects items;
    for (size_t i = 1; i < call.items.size(); ++i) items.push_back(evaluate(call.items[i]));
    return name == "R.emit" && items.size() == 1 ? items[0] : tuple_of(std::move(items));
  }
  if (const Expr* map = call.argument(0, "mapping"); map != nullptr && name == "T.index_map")
    return evaluate(*map);
  if (name.starts_with("R.")) {
    const bool known = operator_table().find(name) != nullptr;
    return call_operator(call, name,
                         known ? evaluate_arguments(call) : std::vector<GivenArgument>());
  }
  if (name == "float" || dtype_constructor(name)) {
    const Expr* text = call.argument(0, "");
    const bool spelt = text != nullptr && (name == "float" || text->kind == Expr::Kind::String);
    if (const auto real = spelt ? real_literal(*text) : std::nullopt) return *real;
  }
  if (name.starts_with("T.") || name == "min" || name == "max" || name == "len") {
    return number_from_call(name, evaluate_arguments(call));
  }
  const bool on_name = name.ends_with(".astype") && holds_variable(name);
  if (on_name || (callee.kind == Expr::Kind::Attribute && callee.text == "astype")) {
    const Object receiver =
        on_name ? evaluate_name(name.substr(0, name.rfind('.'))) : evaluate(callee.items[0]);
    std::vector<GivenArgument> given = evaluate_arguments(call);
    given.insert(given.begin(), {"", receiver});
    return call_operator(call, "R.astype", std::move(given));
  }
  const Object target = evaluate(callee);
  const auto* function = target.as<const Function*>();
  if (function == nullptr || *function == nullptr) fail("{} cannot be called", describe(target));
  return traced(call, call_function(call, **function), false);
}

Object Reader::call_operator(const Expr& site, const std::string& name,
                             std::vector<GivenArgument> given) {
  const Operator* op = operator_table().find(name);
  if (op == nullptr) {
    if (name.ends_with("_closure")) fail(ErrorCode::Unsupported, "closures are not supported");
    fail("unknown operator {}{}", name, did_you_mean(name, operator_table().names()));
  }
  set_origin(name.substr(2), site.at);
  return traced(site, apply_operator(builder_, *op, std::move(given)), true);
}

Object Reader::call_function(const Expr& call, const Function& function) {
  if (function.is_loop_level())
    fail("call the loop-level function {} with R.call_tir", function.name);
  for (const InlinedCall& outer : frames_) {
    if (outer.function == &function)
      fail(ErrorCode::Unsupported, "recursion is not supported: {} calls itself", function.name);
  }
  if (++inlined_calls_ > kMaxInlinedCalls)
    fail("more than {} calls would be inlined", kMaxInlinedCalls);
  Operator signature;
  for (const Parameter& parameter : function.parameters)
    signature.parameters.push_back(parameter.name);
  signature.defaults.resize(signature.parameters.size());
  signature.lower = [&](Builder&, const Arguments& arguments) {
    frames_.push_back({&function});
    std::vector<Annotation> types;
    for (const Parameter& parameter : function.parameters) {
      types.push_back(read_annotation(parameter.annotation, module_));
      learn_sizes(types.back(), arguments.object(parameter.name));
    }
    for (size_t i = 0; i < types.size(); ++i) {
      const std::string& name = function.parameters[i].name;
      check(types[i], arguments.object(name),
            fmt::format("the argument {} of {}", name, function.name), Strictness::Checked);
      set_variable(name, arguments.object(name));
    }
    Object result = run_body(function);
    frames_.pop_back();
    return result;
  };
  std::vector<GivenArgument> given = evaluate_arguments(call);
  set_origin(function.name, call.at);
  return apply_operator(builder_, signature, std::move(given));
}

std::vector<int64_t> Reader::inplace_indices(const Expr& call, size_t position) {
  const Expr* indices = call.argument(position, "inplace_indices");
  if (indices == nullptr) fail("{} needs inplace_indices", call.callee());
  const std::vector<std::string> names = {"inplace_indices"};
  return Arguments(builder_, names, {evaluate(*indices)}).integers(names[0]);
}

Object Reader::call_loops(const Expr& call, bool in_place) {
  std::vector<std::string> keywords = {"gvar", "args", "out_ty", "out_sinfo", "tir_vars"};
  if (in_place) keywords.emplace_back("inplace_indices");
  allow_keywords(call, keywords);
  const size_t type_position = in_place ? 3 : 2;
  const Expr* callee = call.argument(0, "gvar");
  const Expr* arguments = call.argument(1, "args");
  const Expr* written = result_type_of(call, type_position);
  if (callee == nullptr || arguments == nullptr || written == nullptr) {
    fail("{} takes a function, its arguments and out_ty", call.callee());
  }
  const Object target = evaluate(*callee);
  const auto* function = target.as<const Function*>();
  if (function == nullptr || *function == nullptr || !(*function)->is_loop_level()) {
    fail("{} calls only a @T.prim_func of the module", call.callee());
  }
  const std::vector<Parameter>& parameters = (*function)->parameters;
  Objects listed;
  for (size_t i = 0; arguments->is_sequence() && i < arguments->items.size(); ++i) {
    const Expr& argument = arguments->items[i];
    listed.push_back(i < parameters.size() ? evaluate_as(argument, parameters[i].annotation)
                                           : evaluate(argument));
  }
  const Object given =
      arguments->is_sequence() ? tuple_of(std::move(listed)) : evaluate(*arguments);
  trace_argument(call, *arguments, given);
  LoopCall loops{**function, items_or_one(given)};
  if (const Expr* sizes = call.argument(type_position + 1, "tir_vars")) {
    for (const Object& size : items_or_one(evaluate(*sizes))) loops.arguments.push_back(size);
  }
  const Annotation type = read_annotation(*written, module_);
  const bool several = type.kind == Annotation::Kind::Tuple;
  for (const Annotation& field : several ? type.fields : std::vector{type}) {
    if (field.kind != Annotation::Kind::Tensor || !field.dtype) {
      fail("out_ty must give each result's shape and dtype");
    }
    loops.results.push_back({*field.dtype, dimensions_of(field)});
  }
  loops.destinations =
      in_place ? inplace_indices(call, 2) : std::vector<int64_t>(loops.results.size(), -1);
  set_origin((*function)->name, call.at);
  const ValueIds results = lower_loop_call(builder_, module_, loops);
  const bool one = results.size() == 1 && (!several || written->is_sequence());
  return one ? Object(results[0]) : tuple_of(results);
}

Object Reader::unknown_result(const Annotation& type, const Node& call) {
  if (type.kind == Annotation::Kind::Tuple && !type.fields.empty()) {
    Objects items;
    for (const Annotation& field : type.fields) items.push_back(unknown_result(field, call));
    return tuple_of(std::move(items));
  }
  const auto result = [&](const TensorType& tensor) { return builder_.add(call, {tensor})[0]; };
  const bool is_shape = type.kind == Annotation::Kind::Shape;
  if (!type.rank || (!type.dtype && !is_shape)) {
    const ValueId opaque = result({type.dtype.value_or(DType::U8), {}});
    if (type.kind == Annotation::Kind::Tuple) return tuple_of(Objects{});
    opaque_.insert(opaque.number);
    return opaque;
  }
  Indices shape;
  for (size_t d = 0; d < *type.rank; ++d) {
    const bool listed = type.shape != nullptr && type.shape->is_sequence();
    const auto name =
        listed ? unbound_size(type.shape->items[d], module_, size_lookup()) : std::nullopt;
    shape.push_back(listed && !name ? evaluate_size(type.shape->items[d], module_, size_lookup())
                                    : builder_.bind_size(result({DType::I64, {}})));
    if (name) frame().sizes[*name] = shape.back();
  }
  const ValueId tensor = result({type.dtype.value_or(DType::U8), shape});
  return is_shape ? shape_object(shape) : Object(tensor);
}

Object Reader::call_unknown(const Expr& call) {
  const bool passes_destination =
      call.callee() == "R.call_dps_packed" || call.callee() == "R.call_py_func";
  const Expr* callee = call.argument(0, "func");
  if (callee == nullptr) fail("{} needs a function to call", call.callee());
  const Object target = evaluate(*callee);
  const auto* symbol = target.as<std::string>();
  Node node{UnknownCall{symbol != nullptr ? *symbol : callee->text}};
  Objects arguments;
  for (size_t i = 1; const Expr* argument = call.argument(i, i == 1 ? "args" : ""); ++i) {
    arguments.push_back(evaluate(*argument));
    collect_tensors(arguments.back(), node.operands);
    if (passes_destination) break;
  }
  const Expr* written = result_type_of(call, passes_destination ? 2 : SIZE_MAX);
  while (written != nullptr && written->is_sequence() && written->items.size() == 1) {
    written = written->items.data();
  }
  const bool writes = call.callee() == "R.call_inplace_packed";
  const std::vector<int64_t> indices =
      writes ? inplace_indices(call, SIZE_MAX) : std::vector<int64_t>();
  set_origin(std::get<UnknownCall>(node.op).callee, call.at);
  for (const int64_t index : indices) {
    if (index == -1) continue;
    const bool fits = index >= 0 && index < std::ssize(arguments);
    const auto* destination = fits ? arguments[static_cast<size_t>(index)].as<ValueId>() : nullptr;
    if (destination == nullptr) builder_.fail("argument {} is no tensor to write in place", index);
    // The write is a node of its own, whose result the call goes on to read.
    Node write = node;
    write.requested_destination = *destination;
    const ValueId updated = builder_.add(std::move(write), {builder_.type(*destination)})[0];
    std::replace(node.operands.begin(), node.operands.end(), *destination, updated);
  }
  return unknown_result(written != nullptr ? read_annotation(*written, module_) : Annotation{},
                        node);
}

}  // namespace insitu::relax
