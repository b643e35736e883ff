#include "tvm/rewrite.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "relax/loop_library.h"
#include "relax/modernize.h"
#include "relax/parser.h"
#include "relax/print_graph.h"
#include "relax/printer.h"
#include "relax/reader.h"
#include "tvm/requests.h"

namespace insitu {
namespace relax {
namespace {

using Site = std::pair<int, int>;

void for_each_statement(Statements& statements, const std::function<void(Statement&)>& visitor) {
  for (Statement& statement : statements) {
    visitor(statement);
    for_each_statement(statement.body, visitor);
    for_each_statement(statement.otherwise, visitor);
  }
}

/// Gives each call a binding of its own.
///
///   b = R.exp(R.tanh(a))   =>   lv = R.tanh(a); b = R.exp(lv)
class CallHoister {
 public:
  CallHoister(Module& module, Function& function, const Trace& trace) : trace_(trace) {
    for (const Statement& global : module.globals) names_.reserve(global.target.text);
    for (const Parameter& parameter : function.parameters) names_.reserve(parameter.name);
    for_each_expression(function, [&](Expr& expr) { names_.reserve(expr.text); });
  }

  void hoist(Statements& statements) {
    Statements result;
    for (Statement& statement : statements) {
      const bool may_stay =
          statement.kind == Statement::Kind::Assign || statement.kind == Statement::Kind::Evaluate;
      hoist(statement.value, may_stay, result);
      hoist(statement.body);
      hoist(statement.otherwise);
      result.push_back(std::move(statement));
    }
    statements = std::move(result);
  }

 private:
  void hoist(Expr& expr, bool may_stay, Statements& before) {
    for (Expr& item : expr.items) hoist(item, false, before);
    const auto call = trace_.calls.find(&expr);
    if (may_stay || call == trace_.calls.end() || call->second.result.is_none()) return;
    const Expr name = verbatim(names_.fresh("lv"));
    before.push_back(
        {.kind = Statement::Kind::Assign, .target = name, .value = std::exchange(expr, name)});
  }

  const Trace& trace_;
  NamePool names_;
};

void spell_tensors(const Object& value, const std::string& text,
                   std::map<ValueId, std::string>& spellings) {
  if (const auto* tensor = value.as<ValueId>()) spellings.emplace(*tensor, text);
  for (size_t i = 0; value.items() != nullptr && i < value.items()->size(); ++i) {
    spell_tensors((*value.items())[i], fmt::format("{}[{}]", text, i), spellings);
  }
}

void spell_tensors(const Object& value, const Expr& expr,
                   std::map<ValueId, std::string>& spellings) {
  if (!expr.is_sequence()) return spell_tensors(value, to_string(expr), spellings);
  for (size_t i = 0; i < expr.items.size(); ++i)
    spell_tensors((*value.items())[i], expr.items[i], spellings);
}

/// A binding whose value can be computed by one new loop-level function.
struct Replaceable {
  Statement* binding = nullptr;
  KernelGroup group;
  std::map<ValueId, std::string> spellings;
  /// The text's own type, where TVM might not see that ours is the same.
  std::string type;
  bool is_typed_as_in_tvm = true;
};

/// A binding's result type as its text gives it, in the form of an out_ty, or "".
std::string written_type(const Statement& binding) {
  if (binding.value.callee() == "R.call_tir") {
    const Expr* type = binding.value.argument(2, "out_ty");
    return type != nullptr ? to_string(*type) : "";
  }
  const auto is_whole = [](const Expr& type) {
    return type.callee() == "R.Tensor" && type.argument(0, "shape") != nullptr &&
           type.argument(1, "dtype") != nullptr;
  };
  const Expr& type = binding.annotation;
  if (type.callee() != "R.Tuple") return is_whole(type) ? to_string(type) : "";
  const Expr list{Expr::Kind::List, {}, {}, {type.items.begin() + 1, type.items.end()}};
  return std::all_of(list.items.begin(), list.items.end(), is_whole) ? to_string(list) : "";
}

std::optional<Replaceable> as_replaceable(Statement& binding, const Trace::Call& call,
                                          std::vector<const Node*> nodes, const Graph& graph,
                                          const Trace& trace) {
  Replaceable result{&binding, {std::move(nodes)}};
  const Objects* items = call.result.items();
  collect_tensors(call.result, result.group.results);
  const ValueIds& results = result.group.results;
  if (items != nullptr && (items->size() != results.size() || items->size() == 1)) return {};
  std::set<ValueId> made;
  for (const Node* node : result.group.nodes) {
    if (node->requested_destination) return {};
    if (node->kernel() == nullptr && !std::holds_alternative<Require>(node->op)) return {};
    made.insert(node->results.begin(), node->results.end());
  }
  for (const ValueId value : results) {
    if (made.erase(value) == 0) return {};
    const Indices& shape = graph.type(value).shape;
    if (std::all_of(shape.begin(), shape.end(), is_polynomial)) continue;
    result.type = written_type(binding);
    result.is_typed_as_in_tvm = !result.type.empty();
  }
  for (const auto& [expr, value] : call.arguments) spell_tensors(value, *expr, result.spellings);
  for (const ValueId argument : result.group.arguments()) {
    if (result.spellings.contains(argument)) continue;
    const std::optional<Tensor>& constant = graph.values[argument].constant;
    if (!constant) return {};
    result.spellings[argument] = constant_text(*constant);
  }
  for (const Index& size : result.group.sizes()) {
    if (!trace.size_names.contains(size.name())) return {};
  }
  return result;
}

std::vector<Replaceable> find_replaceable(Function& function, const Graph& graph,
                                          const Trace& trace) {
  std::map<Site, std::vector<const Node*>> nodes;
  for_each_node(graph.body, [&](const Node& node) {
    nodes[{node.place.line, node.place.column}].push_back(&node);
  });
  std::vector<Replaceable> found;
  for_each_statement(function.body, [&](Statement& statement) {
    const auto call = trace.calls.find(&statement.value);
    if (statement.kind != Statement::Kind::Assign || call == trace.calls.end() ||
        !call->second.is_replaceable)
      return;
    const Position at = statement.value.at;
    if (auto one =
            as_replaceable(statement, call->second, nodes[{at.line, at.column}], graph, trace)) {
      found.push_back(std::move(*one));
    }
  });
  return found;
}

/// A binding's last kernel may overwrite any argument of the binding.
void choose_writes(Graph& graph, const std::vector<Replaceable>& bindings) {
  std::map<const Node*, const KernelGroup*> groups;
  for (const Replaceable& binding : bindings) {
    const Node* last = binding.group.nodes.back();
    if (last->results == binding.group.results && binding.is_typed_as_in_tvm)
      groups[last] = &binding.group;
  }
  request_safe_writes(graph, [&](const Node& node) {
    const auto found = groups.find(&node);
    return found == groups.end() ? ValueIds() : found->second->arguments();
  });
}

/// The names that a function gives to values, which hide a size or the module of that name.
std::set<std::string> variables_of(const Module& module, Function& function) {
  std::set<std::string> names;
  for (const Parameter& parameter : function.parameters) names.insert(parameter.name);
  for_each_statement(function.body, [&](Statement& statement) {
    const Expr& value = statement.value;
    if (!value || value.is_name(module.name) || declares_sizes(value)) return;
    for_each_expression(statement.target, [&](Expr& name) { names.insert(name.text); });
  });
  return names;
}

std::string name_for_module(const Module& module, Function& function) {
  return variables_of(module, function).contains("cls") ? module.name : "cls";
}

/// New calls mention `cls`, and sizes that the text may have had only in its signature.
void declare_names(const Module& module, Function& function, const Trace& trace) {
  const bool uses_alias = name_for_module(module, function) == "cls";
  std::set<std::string> sizes;
  for (const auto& [size, name] : trace.size_names) {
    if (module.global(name) == nullptr) sizes.insert(name);
  }
  std::erase_if(function.body, [&](const Statement& statement) {
    return (uses_alias && statement.target.is_name("cls")) ||
           (sizes.contains(statement.target.text) && declares_sizes(statement.value));
  });
  for (const Statement& statement : function.body) {
    for (const Expr& name : statement.target.items) sizes.erase(name.text);
  }
  Statements declarations;
  if (uses_alias) declarations.push_back(verbatim_statement("cls = " + module.name));
  for (const std::string& name : sizes)
    declarations.push_back(verbatim_statement(name + " = T.int64()"));
  const bool has_attributes = function.body[0].value.callee() == "R.func_attr";
  function.body.insert(function.body.begin() + (has_attributes ? 1 : 0), declarations.begin(),
                       declarations.end());
}

/// TVM expects to find certain operators in a function that it has grouped for fusion.
bool is_grouped(const Function& function) {
  const Expr* attributes =
      function.body.empty() ? nullptr : function.body[0].value.argument(0, "attrs");
  return attributes != nullptr && attributes->kind == Expr::Kind::Dict &&
         std::any_of(attributes->items.begin(), attributes->items.end(), [](const Expr& key) {
           return key.text == "Primitive" || key.text == "Composite" || key.text == "Codegen";
         });
}

class Rewriter {
 public:
  Rewriter(Module module, std::string entry, const RewriteOptions& options,
           const std::vector<Tensor>& constants)
      : module_(std::move(module)),
        entry_(std::move(entry)),
        options_(options),
        constants_(constants) {}

  std::string run() {
    modernize(module_);
    for_each_function([&](Function& function, Graph& graph, const Trace& trace) {
      const bool writes = std::count(options_.passes.begin(), options_.passes.end(), "inplace") > 0;
      // Here, a fault still has its place in the user's text.
      if (writes && !function.is_private()) check_requests(graph);
      if (!options_.passes.empty()) CallHoister(module_, function, trace).hoist(function.body);
    });
    for (const std::string& pass : options_.passes) {
      if (!is_relax_pass(pass))
        fail("there is no Relax pass '{}'; there are 'legalize' and 'inplace'", pass);
      reparse();
      LoopLibrary library(module_);
      std::vector<std::function<void()>> edits;
      for_each_function([&](Function& function, Graph& graph, const Trace& trace) {
        edits.push_back(plan_edits(function, graph, trace, pass == "inplace", library));
      });
      for (const auto& edit : edits) edit();
      library.add_to(module_);
    }
    reparse();
    drop_replaced_functions();
    return to_string(module_);
  }

 private:
  /// This also gives each call a place of its own, by which its kernels are found.
  void reparse() { module_ = parse_module(to_string(module_), rewritten_file_, entry_); }

  bool is_mentioned(const std::string& name) {
    if (mentioned_.empty()) {
      for (Function& function : module_.functions) {
        if (function.is_loop_level()) continue;
        for_each_expression(function, [&](Expr& expr) {
          if (expr.kind != Expr::Kind::Name) return;
          if (!expr.text.starts_with("R."))
            mentioned_.insert(expr.text.substr(expr.text.rfind('.') + 1));
        });
      }
    }
    return mentioned_.contains(name);
  }

  void for_each_function(const std::function<void(Function&, Graph&, const Trace&)>& visitor) {
    for (Function& function : module_.functions) {
      if (function.is_loop_level() || is_grouped(function)) continue;
      Trace trace;
      Graph graph;
      try {
        graph = Reader(module_, {}, constants_, &trace).read(function);
        if (function.is_private()) check_requests(graph);
      } catch (const Error&) {
        // A private function may make sense only with its callers' arguments. They have read it.
        if (function.is_private()) continue;
        throw;
      }
      if (!options_.donated.empty() && &function == &entry_function(module_, entry_)) {
        if (is_mentioned(function.name))
          fail("{} is called in the module, so its inputs cannot be donated", function.name);
        donate_inputs(graph, options_.donated);
      }
      const std::set<std::string> variables = variables_of(module_, function);
      std::erase_if(trace.size_names,
                    [&](const auto& size) { return variables.contains(size.second); });
      visitor(function, graph, trace);
    }
  }

  /// The text must stay as it is until every function that inlines it has been read.
  std::function<void()> plan_edits(Function& function, Graph& graph, const Trace& trace,
                                   bool in_place, LoopLibrary& library) {
    const std::vector<Replaceable> bindings = find_replaceable(function, graph, trace);
    if (in_place) choose_writes(graph, bindings);
    const std::string module_name = name_for_module(module_, function);
    std::vector<std::pair<Statement*, std::string>> calls;
    for (const Replaceable& one : bindings) {
      const bool is_loop_call = one.binding->value.callee() == "R.call_tir";
      if (in_place ? !one.group.destination() : is_loop_call) continue;
      if (is_loop_call) replaced_.insert(to_string(*one.binding->value.argument(0, "gvar")));
      const Spelling spelling{[&](ValueId value) { return one.spellings.at(value); },
                              trace.size_names, module_name};
      calls.emplace_back(one.binding, library.call(graph, one.group, spelling, one.type));
    }
    return [this, &function, calls = std::move(calls), names = Trace{{}, trace.size_names}] {
      for (const auto& [binding, call] : calls) {
        binding->annotation = {};
        binding->value = verbatim(call);
      }
      if (!calls.empty()) declare_names(module_, function, names);
    };
  }

  void drop_replaced_functions() {
    mentioned_.clear();
    for (const std::string& callee : replaced_) {
      const std::string name = callee.substr(callee.rfind('.') + 1);
      if (is_mentioned(name)) continue;
      std::erase_if(module_.functions, [&](const Function& function) {
        return function.name == name && function.is_private();
      });
    }
  }

  Module module_;
  std::string rewritten_file_ = module_.file + " (rewritten)";
  std::string entry_;
  const RewriteOptions& options_;
  const std::vector<Tensor>& constants_;
  std::set<std::string> replaced_;
  std::set<std::string> mentioned_;
};

}  // namespace
}  // namespace relax

bool is_relax_pass(std::string_view name) { return name == "legalize" || name == "inplace"; }

std::string rewrite_relax(std::string_view text, const std::string& file,
                          const ImportOptions& import_options, const RewriteOptions& options,
                          const std::vector<Tensor>& constants) {
  return relax::Rewriter(relax::parse_module(text, file, import_options.entry),
                         import_options.entry, options, constants)
      .run();
}

std::string print_as_relax(const Graph& graph, const RewriteOptions& options) {
  Graph printed = graph;
  // Earlier passes may have undone what made a written request safe.
  for_each_node(printed.body, [](Node& node) { node.requested_destination.reset(); });
  if (std::count(options.passes.begin(), options.passes.end(), "inplace") > 0) {
    donate_inputs(printed, options.donated);
    for_each_node(printed.body, [](Node& node) { node.purpose = Node::Purpose::None; });
    request_safe_writes(printed, [](const Node& node) {
      const bool has_stages = !node.kernel()->locals.empty();
      return has_stages ? ValueIds() : node.operands;
    });
  }
  return relax::print_graph(printed);
}

}  // namespace insitu
