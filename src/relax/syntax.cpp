#include "relax/syntax.h"

namespace insitu::relax {
namespace {

const Expr* unless_none(const Expr& expr) { return expr.is_name("None") ? nullptr : &expr; }

void for_each_in(Statements& statements, const std::function<void(Expr&)>& visitor) {
  for (Statement& statement : statements) {
    for (Expr* part : {&statement.target, &statement.annotation, &statement.value}) {
      for_each_expression(*part, visitor);
    }
    for_each_in(statement.body, visitor);
    for_each_in(statement.otherwise, visitor);
  }
}

}  // namespace

std::string_view Expr::callee() const {
  if (kind != Kind::Call || items[0].kind != Kind::Name) return {};
  return items[0].text;
}

const Expr* Expr::argument(size_t position, std::string_view keyword) const {
  if (kind != Kind::Call) return nullptr;
  for (size_t i = 1; i < items.size(); ++i) {
    const Expr& item = items[i];
    if (item.kind != Kind::Keyword && i - 1 == position) return unless_none(item);
    if (item.kind == Kind::Keyword && item.text == keyword) return unless_none(item.items[0]);
  }
  return nullptr;
}

bool Function::is_loop_level() const {
  return decorator.is_name("T.prim_func") || decorator.callee() == "T.prim_func";
}

bool Function::is_private() const {
  const Expr* flag = decorator.keyword("private");
  return flag != nullptr && flag->is_name("True");
}

const Function* Module::find(std::string_view function) const {
  for (const Function& candidate : functions) {
    if (candidate.name == function) return &candidate;
  }
  return nullptr;
}

const Statement* Module::global(std::string_view variable) const {
  for (auto it = globals.rbegin(); it != globals.rend(); ++it) {
    if (it->target.is_name(variable)) return &*it;
  }
  return nullptr;
}

void for_each_expression(Expr& root, const std::function<void(Expr&)>& visitor) {
  visitor(root);
  for (Expr& item : root.items) for_each_expression(item, visitor);
}

void for_each_expression(Function& function, const std::function<void(Expr&)>& visitor) {
  for (Parameter& parameter : function.parameters)
    for_each_expression(parameter.annotation, visitor);
  for_each_expression(function.result, visitor);
  for_each_in(function.body, visitor);
}

}  // namespace insitu::relax
