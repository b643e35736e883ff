#include "relax/reader.h"

#include "ops/branch.h"
#include "ops/creation.h"
#include "ops/movement.h"
#include "relax/literals.h"
#include "support/suggest.h"

namespace insitu::relax {
namespace {

/// The variable that a branch gives its value to: the one that it assigns last.
const Expr* yielded_by(const Statements& branch) {
  if (branch.empty()) return nullptr;
  const Statement& last = branch.back();
  if (last.kind == Statement::Kind::If) return yielded_by(last.body);
  if (last.kind == Statement::Kind::With && !last.body.empty()) {
    const Expr& outputs = last.body.back().value;
    return outputs.callee() == "R.output" ? outputs.argument(outputs.items.size() - 2, "")
                                          : nullptr;
  }
  const bool binds = last.kind == Statement::Kind::Assign && last.target.kind == Expr::Kind::Name;
  return binds ? &last.target : nullptr;
}

/// `a` with its tensors taken from `next` onwards. Fails unless all else is as in `b`.
Object merge_branches(const Object& a, const Object& b, const ValueId*& next) {
  if (a.as<ValueId>() != nullptr && b.as<ValueId>() != nullptr) return *next++;
  if (a.items() == nullptr || describe(a) != describe(b)) {
    const bool same = a.as<const Function*>() == nullptr && describe(a) == describe(b);
    if (!same) fail("one branch gives {}, and the other {}", describe(a), describe(b));
    return a;
  }
  if (a.as<Tuple>()->is_shape) {
    for (size_t i = 0; i < a.items()->size(); ++i)
      merge_branches((*a.items())[i], (*b.items())[i], next);
    return a;
  }
  Objects items;
  for (size_t i = 0; i < a.items()->size(); ++i) {
    items.push_back(merge_branches((*a.items())[i], (*b.items())[i], next));
  }
  return tuple_of(std::move(items));
}

}  // namespace

const Function& entry_function(const Module& module, const std::string& name) {
  std::vector<std::string> names;
  std::vector<const Function*> exported;
  for (const Function& function : module.functions) {
    if (function.is_loop_level()) continue;
    if (function.name == name) return function;
    names.push_back(function.name);
    if (!function.is_private()) exported.push_back(&function);
  }
  if (name == "main" && exported.size() == 1) return *exported[0];
  if (names.empty()) fail_at({module.file}, "the module has no @R.function");
  fail_at({module.file}, "the module has no Relax function '{}'; it has {}", name,
          list_names(names));
}

Reader::Reader(const Module& module, const ImportOptions& options,
               const std::vector<Tensor>& constants, Trace* trace)
    : module_(module), constants_(constants), trace_(trace), builder_(options) {
  for (const Function& function : module.functions) functions_[function.name] = &function;
}

void Reader::set_origin(std::string label, Position at) {
  builder_.set_origin(std::move(label), place_in(module_, at));
}

Graph Reader::read(const Function& function) {
  frames_.push_back({&function});
  std::vector<Annotation> types;
  for (const Parameter& parameter : function.parameters) {
    set_origin(parameter.name, parameter.at);
    types.push_back(read_annotation(parameter.annotation, module_));
    set_variable(parameter.name, located(module_, parameter.at,
                                         [&] { return make_input(types.back(), parameter.name); }));
  }
  // Shapes come last, so that a size is bound by a tensor where one has it.
  for (size_t i = 0; i < types.size(); ++i) {
    const Parameter& parameter = function.parameters[i];
    set_origin(parameter.name, parameter.at);
    Object& value = frame().variables[parameter.name];
    if (types[i].kind == Annotation::Kind::Shape) {
      value = apply_operator(builder_, *operator_table().find("R.tensor_to_shape"), {{"", value}});
    } else if (types[i].kind == Annotation::Kind::Number && types[i].shape != nullptr) {
      value = builder_.bind_size(
          ops::full(builder_, {}, cast(DType::I64, builder_.at(*value.as<ValueId>(), {}))));
    }
    learn_sizes(types[i], value);
  }
  for (size_t i = 0; i < types.size(); ++i) {
    const Parameter& parameter = function.parameters[i];
    set_origin(parameter.name, parameter.at);
    located(module_, parameter.at, [&] {
      check(types[i], frame().variables[parameter.name], parameter.name, Strictness::Checked);
    });
  }
  const Object result = run_body(function);
  ValueIds outputs;
  set_origin("return", function.body.back().at);
  collect_outputs(result, outputs);
  std::vector<std::string> names;
  for (size_t i = 0; i < outputs.size(); ++i) names.push_back(fmt::format("output{}", i));
  return located(module_, function.at, [&] { return builder_.finish(outputs, names); });
}

void Reader::collect_outputs(const Object& value, ValueIds& outputs) {
  const auto* tuple = value.as<Tuple>();
  if (const auto* tensor = value.as<ValueId>()) {
    outputs.push_back(*tensor);
  } else if (const auto* size = value.as<Index>()) {
    outputs.push_back(ops::full(builder_, {}, index_value(*size)));
  } else if (const auto* real = value.as<double>()) {
    outputs.push_back(ops::full(builder_, {}, number(DType::F64, *real)));
  } else if (tuple != nullptr && tuple->is_shape) {
    const Indices shape = dimensions_in(value).value_or(Indices{});
    outputs.push_back(ops::from_indices(builder_, shape, {std::ssize(shape)}));
  } else if (tuple != nullptr) {
    for (const Object& item : *tuple->items) collect_outputs(item, outputs);
  } else if (!value.is_none()) {
    builder_.fail("{} cannot be a result", describe(value));
  }
}

Object Reader::run_body(const Function& function) {
  if (function.body.empty() || function.body.back().kind != Statement::Kind::Return) {
    fail_at(place_in(module_, function.at), "{} must end with a return", function.name);
  }
  for (size_t i = 0; i + 1 < function.body.size(); ++i) run(function.body[i]);
  const Statement& last = function.body.back();
  const Object result = last.value ? evaluate(last.value) : tuple_of(Objects{});
  located(module_, last.at, [&] {
    check(read_annotation(function.result, module_), result, "the result", Strictness::Described);
  });
  return result;
}

void Reader::run(const Statement& statement) {
  located(module_, statement.at, [&] {
    switch (statement.kind) {
      case Statement::Kind::Assign:
        return run_assignment(statement);
      case Statement::Kind::If:
        return run_if(statement);
      case Statement::Kind::With:
        return run_dataflow(statement);
      case Statement::Kind::Evaluate:
        if (statement.value.callee() != "R.func_attr") evaluate(statement.value);
        return;
      case Statement::Kind::Return:
        fail("a return must be the last statement of its function, outside any block");
      case Statement::Kind::Assert:
        fail(ErrorCode::Unsupported, "assert is not supported in a Relax function");
      case Statement::Kind::For:
        fail("a Relax function has no loops; they belong in a @T.prim_func");
    }
  });
}

void Reader::run_assignment(const Statement& statement, std::string_view suffix) {
  const Expr& target = statement.target;
  if (!statement.value) return;
  if (declares_sizes(statement.value)) return;
  const Object value = evaluate_as(statement.value, statement.annotation);
  if (statement.annotation) {
    const Annotation type = read_annotation(statement.annotation, module_);
    learn_sizes(type, value);
    check(type, value, target.text, Strictness::Described);
  }
  set_origin(target.text, statement.at);
  bind(target, value, suffix);
}

void Reader::bind(const Expr& target, const Object& value, std::string_view suffix) {
  if (target.is_sequence()) {
    const Objects* items = value.items();
    if (items == nullptr || items->size() != target.items.size()) {
      fail("{} cannot be unpacked into {} names", describe(value), target.items.size());
    }
    for (size_t i = 0; i < items->size(); ++i) bind(target.items[i], (*items)[i], suffix);
    return;
  }
  if (target.kind != Expr::Kind::Name || target.text.find('.') != std::string::npos) {
    fail("only a name can be assigned to");
  }
  const std::string prefix = frames_.size() > 1 ? frame().function->name + "." : "";
  set_variable(target.text, named(value, prefix + target.text + std::string(suffix), true));
}

Object Reader::named(const Object& value, const std::string& name, bool copy_if_named) {
  if (const Objects* items = value.items()) {
    for (size_t i = 0; i < items->size(); ++i)
      named((*items)[i], fmt::format("{}.{}", name, i), false);
  }
  if (value.as<ValueId>() == nullptr) return value;
  ValueId tensor = *value.as<ValueId>();
  if (named_.contains(tensor.number)) {
    if (!copy_if_named || opaque_.contains(tensor.number)) return value;
    tensor = ops::copy(builder_, tensor);
  }
  named_.insert(tensor.number);
  builder_.set_name(tensor, name);
  return tensor;
}

void Reader::set_variable(const std::string& name, Object value) {
  const auto [slot, is_new] = frame().variables.try_emplace(name);
  frame().shadowed.emplace_back(name, std::nullopt);
  if (!is_new) frame().shadowed.back().second = std::move(slot->second);
  slot->second = std::move(value);
}

void Reader::forget_since(size_t mark) {
  for (auto& shadowed = frame().shadowed; shadowed.size() > mark; shadowed.pop_back()) {
    auto& [name, before] = shadowed.back();
    if (before) {
      frame().variables[name] = std::move(*before);
    } else {
      frame().variables.erase(name);
    }
  }
}

void Reader::run_dataflow(const Statement& statement) {
  if (statement.value.callee() != "R.dataflow") fail("expected 'with R.dataflow():'");
  const size_t mark = frame().shadowed.size();
  std::vector<std::pair<std::string, Object>> outputs;
  for (const Statement& inner : statement.body) {
    if (inner.kind != Statement::Kind::Evaluate || inner.value.callee() != "R.output") {
      run(inner);
      continue;
    }
    for (size_t i = 1; i < inner.value.items.size(); ++i) {
      const Expr& output = inner.value.items[i];
      if (output.kind != Expr::Kind::Name) {
        fail_at(place_in(module_, output.at), "R.output takes only variables");
      }
      outputs.emplace_back(output.text, evaluate(output));
    }
  }
  for (size_t i = mark; i < frame().shadowed.size(); ++i) {
    const std::string& name = frame().shadowed[i].first;
    const Object& value = frame().variables[name];
    // Only tensors and tuples are bindings of the block; `cls = Module` is not.
    if (value.as<ValueId>() == nullptr && value.items() == nullptr)
      outputs.emplace_back(name, value);
    frame().left_in_dataflow.insert(name);
  }
  forget_since(mark);
  for (auto& [name, value] : outputs) set_variable(name, std::move(value));
}

ValueId Reader::condition_of(const Expr& expr) {
  const Object value = evaluate(expr);
  set_origin("if", expr.at);
  if (const auto* truth = value.as<bool>()) {
    return ops::full(builder_, {}, number(DType::Bool, *truth ? 1 : 0));
  }
  if (const auto* size = value.as<Index>()) {
    return ops::full(builder_, {}, cast(DType::Bool, index_value(*size)));
  }
  if (value.as<ValueId>() == nullptr) builder_.fail("the condition is {}", describe(value));
  const ValueId tensor = *value.as<ValueId>();
  const TensorType& type = builder_.type(tensor);
  if (type == TensorType{DType::Bool, {}}) return tensor;
  if (type.element_count() != 1) {
    builder_.fail("the condition must have one element, but is {}", to_string(type));
  }
  return ops::full(builder_, {}, cast(DType::Bool, builder_.at(tensor, Indices(type.rank(), 0))));
}

std::pair<Block, Object> Reader::run_branch(const Statements& body, std::string_view suffix) {
  const size_t mark = frame().shadowed.size();
  const std::map<std::string, Index> sizes = frame().sizes;
  builder_.begin_block();
  for (const Statement& statement : body) {
    if (&statement == &body.back() && statement.kind == Statement::Kind::Assign) {
      located(module_, statement.at, [&] { run_assignment(statement, suffix); });
    } else {
      run(statement);
    }
  }
  const Object result = evaluate(*yielded_by(body));
  forget_since(mark);
  frame().sizes = sizes;
  ValueIds tensors;
  collect_tensors(result, tensors);
  return {builder_.end_block(tensors), result};
}

void Reader::run_if(const Statement& statement) {
  const Expr* target = yielded_by(statement.body);
  const Expr* other = yielded_by(statement.otherwise);
  if (target == nullptr || other == nullptr || target->text != other->text) {
    fail("an if needs an else, and both branches must end by assigning the same variable");
  }
  const ValueId condition = condition_of(statement.value);
  Object then_value;
  Object else_value;
  const auto both = [&] {
    If branches;
    std::tie(branches.then_block, then_value) = run_branch(statement.body, ".then");
    std::tie(branches.else_block, else_value) = run_branch(statement.otherwise, ".else");
    set_origin("if", statement.at);
    return branches;
  };
  If branches = both();
  const ValueId* next = branches.then_block.results.data();
  merge_branches(then_value, else_value, next);

  const std::vector<TensorType> a = ops::types_of(builder_, branches.then_block.results);
  const std::vector<TensorType> b = ops::types_of(builder_, branches.else_block.results);
  for (size_t i = 0; i < a.size(); ++i) {
    // A trace holds each binding once, with one type.
    if (trace_ == nullptr ? a[i].dtype == b[i].dtype : a[i] == b[i]) continue;
    fail(ErrorCode::Unsupported,
         "branches of different types are not supported: one gives {}, and the other {}",
         to_string(a[i]), to_string(b[i]));
  }
  // A branch that is taken not to run stays in the graph, so that its in-place calls are judged.
  const std::optional<bool> taken = ops::branches_agree(builder_, branches)
                                        ? std::nullopt
                                        : std::optional(ops::guess_branch(builder_, condition));
  const auto fitted = [&](If blocks) {
    if (taken) ops::stub_other_branch(builder_, blocks, *taken);
    return blocks;
  };
  const ValueIds results = ops::add_branches(builder_, condition, fitted(std::move(branches)),
                                             [&] { return fitted(both()); });
  next = results.data();
  bind(*target, merge_branches(then_value, else_value, next), {});
}

}  // namespace insitu::relax
