#include "relax/modernize.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "relax/expression_parser.h"

namespace insitu::relax {
namespace {

void respell(Expr& expr) {
  static const std::map<std::string_view, std::string_view> kNewer = {
      {"T.block", "T.sblock"}, {"T.block_attr", "T.sblock_attr"},
      {"out_sinfo", "out_ty"}, {"sinfo_args", "ty_args"},
      {"struct_info", "ty"},   {"tir.noalias", "tirx.noalias"}};
  const bool is_variable = expr.kind == Expr::Kind::Name && !expr.text.starts_with("T.");
  if (const auto found = kNewer.find(expr.text); found != kNewer.end() && !is_variable)
    expr.text = found->second;
  const bool means_none = expr.kind == Expr::Kind::Keyword && expr.text.ends_with("dtype") &&
                          expr.items[0].kind == Expr::Kind::String && expr.items[0].text == "void";
  if (means_none) expr.items[0] = parse_expression("None");
}

/// x.astype(t)   =>   R.astype(x, t)
void respell_method(Expr& call) {
  if (call.kind != Expr::Kind::Call || call.callee() == "R.astype") return;
  Expr receiver = call.items[0];
  if (receiver.kind == Expr::Kind::Attribute && receiver.text == "astype") {
    receiver = call.items[0].items[0];
  } else if (call.callee().ends_with(".astype")) {
    receiver.text.erase(receiver.text.rfind('.'));
  } else {
    return;
  }
  call.items[0] = {Expr::Kind::Name, call.at, "R.astype"};
  call.items.insert(call.items.begin() + 1, std::move(receiver));
}

void respell_blocks(Function& function) {
  bool has_blocks = false;
  for_each_expression(function,
                      [&](Expr& expr) { has_blocks = has_blocks || expr.is_name("T.sblock"); });
  if (!has_blocks || function.decorator.keyword("s_tir") != nullptr) return;
  if (function.decorator.kind != Expr::Kind::Call)
    function.decorator = parse_expression("T.prim_func()");
  function.decorator.items.push_back(
      {Expr::Kind::Keyword, {}, "s_tir", {parse_expression("True")}});
  for_each_expression(function, [](Expr& expr) {
    if (expr.is_name("T.alloc_buffer")) expr.text = "T.sblock_alloc_buffer";
  });
}

/// Sizes were once passed after the results, as `tir_vars`; now they are arguments like any other.
void move_size_arguments(Module& module) {
  std::map<std::string, std::pair<size_t, size_t>> moves;  // The counts of arguments and of sizes.
  for (Function& function : module.functions) {
    for_each_expression(function, [&](Expr& call) {
      const Expr* sizes = call.keyword("tir_vars");
      if (sizes == nullptr || call.items.size() < 3 || !call.items[2].is_sequence()) return;
      if (sizes->callee() == "R.shape" && sizes->items.size() == 2) sizes = &sizes->items[1];
      if (!sizes->is_sequence()) return;
      const std::string& callee = call.items[1].text;
      std::vector<Expr>& arguments = call.items[2].items;
      moves[callee.substr(callee.rfind('.') + 1)] = {arguments.size(), sizes->items.size()};
      arguments.insert(arguments.end(), sizes->items.begin(), sizes->items.end());
      std::erase_if(call.items, [](const Expr& item) {
        return item.kind == Expr::Kind::Keyword && item.text == "tir_vars";
      });
    });
  }
  for (Function& function : module.functions) {
    const auto found = moves.find(function.name);
    if (found == moves.end()) continue;
    const auto [arguments, sizes] = found->second;
    std::vector<Parameter>& parameters = function.parameters;
    if (arguments + sizes > parameters.size()) continue;
    std::rotate(parameters.begin() + static_cast<int64_t>(arguments),
                parameters.end() - static_cast<int64_t>(sizes), parameters.end());
  }
}

void keep_used_globals(Module& module) {
  std::set<std::string> used;
  const auto note = [&](Expr& expr) {
    if (expr.kind == Expr::Kind::Name) used.insert(expr.text);
    if (expr.kind != Expr::Kind::String || expr.text.size() > kMaxNesting) return;
    std::string word;  // A size in quotes may mention globals.
    for (const char c : expr.text + " ") {
      if (is_identifier(word + c)) {
        word += c;
      } else {
        used.insert(std::exchange(word, {}));
      }
    }
  };
  for (Function& function : module.functions) for_each_expression(function, note);
  for (Statement& attribute : module.attributes) for_each_expression(attribute.value, note);
  Statements kept;
  for (auto global = module.globals.rbegin(); global != module.globals.rend(); ++global) {
    if (!global->value || used.erase(global->target.text) == 0) continue;
    for_each_expression(global->value, note);
    kept.insert(kept.begin(), std::move(*global));
  }
  module.globals = std::move(kept);
}

}  // namespace

void modernize(Module& module) {
  for (Function& function : module.functions) {
    for_each_expression(function, respell);
    if (function.is_loop_level()) {
      respell_blocks(function);
    } else {
      for_each_expression(function, respell_method);
    }
    for (const std::string& size : std::exchange(function.size_parameters, {})) {
      module.globals.push_back({.kind = Statement::Kind::Assign,
                                .target = parse_expression(size),
                                .value = parse_expression("TypeVar(\"" + size + "\")")});
    }
  }
  move_size_arguments(module);
  keep_used_globals(module);
}

}  // namespace insitu::relax
