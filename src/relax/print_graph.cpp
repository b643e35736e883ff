#include "relax/print_graph.h"

#include <algorithm>
#include <utility>

#include "relax/loop_library.h"
#include "relax/printer.h"

namespace insitu::relax {
namespace {

class GraphPrinter {
 public:
  explicit GraphPrinter(const Graph& graph) : graph_(graph), names_(graph.values.size()) {
    spelling_.tensor = [this](ValueId value) { return use(value); };
  }

  std::string print() {
    Function main{.name = "main", .decorator = verbatim("R.function")};
    for (const ValueId input : graph_.body.parameters) define(input);
    main.body.push_back(verbatim_statement("cls = Module"));
    for (const Symbol& symbol : graph_.symbols) {
      const std::string& name = spelling_.sizes[symbol.size.name()] =
          pool_.fresh(symbol.size.name());
      main.body.push_back(verbatim_statement(name + " = T.int64()"));
    }
    for (const ValueId input : graph_.body.parameters) {
      main.parameters.push_back(
          {names_[input], {}, verbatim(spelling_.type(graph_.type(input), true))});
    }
    const std::string result = pool_.fresh("gv");
    Statements body = block(graph_.body, result);
    body.insert(body.begin(), constants_.begin(), constants_.end());
    const auto is_if = [](const Statement& statement) {
      return statement.kind == Statement::Kind::If;
    };
    if (std::none_of(body.begin(), body.end(), is_if)) {
      body.push_back(verbatim_statement("R.output(" + result + ")"));
      main.body.push_back({.kind = Statement::Kind::With,
                           .value = verbatim("R.dataflow()"),
                           .body = std::move(body)});
    } else {
      main.body.insert(main.body.end(), body.begin(), body.end());
    }
    main.body.push_back(verbatim_statement("return " + result));
    Module module;
    module.functions.push_back(std::move(main));
    library_.add_to(module);
    return to_string(module);
  }

 private:
  const std::string& define(ValueId value) {
    return names_[value] = pool_.fresh(graph_.values[value].name);
  }

  std::string use(ValueId value) {
    const std::optional<Tensor>& constant = graph_.values[value].constant;
    if (constant && names_[value].empty())
      constants_.push_back(verbatim_statement(define(value) + " = " + constant_text(*constant)));
    return names_[value];
  }

  Statements block(const Block& source, const std::string& result) {
    Statements statements;
    // A Require becomes an assert in the next kernel, or else in the last.
    const auto last_kernel =
        std::find_if(source.nodes.rbegin(), source.nodes.rend(),
                     [](const Node& node) { return node.kernel() != nullptr; });
    KernelGroup group;
    for (const Node& node : source.nodes) {
      if (std::holds_alternative<Require>(node.op)) {
        group.nodes.push_back(&node);
      } else if (node.kernel() != nullptr) {
        for (auto later = source.nodes.rbegin(); &node == &*last_kernel && later != last_kernel;
             ++later) {
          if (std::holds_alternative<Require>(later->op)) group.nodes.push_back(&*later);
        }
        group.nodes.push_back(&node);
        group.results = node.results;
        const std::string call = library_.call(graph_, std::exchange(group, {}), spelling_);
        statements.push_back(verbatim_statement(define(node.results[0]) + " = " + call));
      } else {
        other_node(node, statements);
      }
    }
    std::vector<std::string> results;
    for (const ValueId value : source.results) results.push_back(use(value));
    statements.push_back(verbatim_statement(
        result + " = " + (results.size() == 1 ? results[0] : tuple_text(results))));
    return statements;
  }

  void other_node(const Node& node, Statements& statements) {
    if (const auto* branch = std::get_if<If>(&node.op)) {
      const std::string result =
          node.results.size() == 1 ? define(node.results[0]) : pool_.fresh("branch");
      statements.push_back({.kind = Statement::Kind::If,
                            .value = verbatim(use(node.operands[0])),
                            .body = block(branch->then_block, result),
                            .otherwise = block(branch->else_block, result)});
      for (size_t i = 0; node.results.size() != 1 && i < node.results.size(); ++i) {
        statements.push_back(
            verbatim_statement(fmt::format("{} = {}[{}]", define(node.results[i]), result, i)));
      }
      return;
    }
    const auto* builtin = std::get_if<BuiltinCall>(&node.op);
    if (builtin == nullptr || builtin->builtin != Builtin::TopK) {
      const char* what =
          std::holds_alternative<Loop>(node.op) ? "a loop" : "a size that depends on data";
      fail_at(node.place, "{} cannot be printed as Relax: it needs {}", node.label,
              std::holds_alternative<UnknownCall>(node.op) || builtin != nullptr
                  ? "an external function"
                  : what);
    }
    const Indices& parameters = builtin->parameters;
    std::string order = fmt::format(R"(R.argsort({}, axis=-1, descending={}, dtype="int64"))",
                                    use(node.operands[0]), parameters[3] == 0 ? "False" : "True");
    if (parameters[4] != parameters[2]) {
      order = fmt::format("R.strided_slice({}, [{}], [0], [{}], assume_inbound=True)", order,
                          graph_.type(node.results[0]).rank() - 1, spelling_.size(parameters[4]));
    }
    statements.push_back(
        verbatim_statement(fmt::format("{} = {}", define(node.results[0]), order)));
  }

  const Graph& graph_;
  IdVector<ValueId, std::string> names_;
  NamePool pool_;
  Spelling spelling_;
  LoopLibrary library_{Module{}};
  Statements constants_;
};

}  // namespace

std::string print_graph(const Graph& graph) { return GraphPrinter(graph).print(); }

}  // namespace insitu::relax
