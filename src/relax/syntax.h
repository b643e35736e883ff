#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace insitu::relax {

/// Counted from 1. Columns count characters.
struct Position {
  int line = 0;
  int column = 0;
};

/// An expression of the Python subset that TVMScript uses.
struct Expr {
  enum class Kind : uint8_t {
    Absent,     ///< An optional part that was left out.
    Name,       ///< `text`, with its attributes: "R.nn.relu". None, True and False are names.
    Integer,    ///< `text`, in decimal or with a base prefix.
    Real,       ///< `text`.
    String,     ///< `text`, with escapes resolved.
    Tuple,      ///< (items...)
    List,       ///< [items...]
    Dict,       ///< {items[0]: items[1], ...}
    Call,       ///< items[0](items[1], ...)
    Keyword,    ///< text=items[0], in a call.
    Subscript,  ///< items[0][items[1], ...]
    Slice,      ///< items[0]:items[1]:items[2], in a subscript.
    Attribute,  ///< items[0].text, where items[0] is no name.
    Lambda,     ///< lambda items[0], ...: items.back()
    Operator,   ///< `text`, applied to one or two items. "if" has three: then, condition, else.
  };
  Kind kind = Kind::Absent;
  Position at;
  std::string text;
  std::vector<Expr> items;

  explicit operator bool() const { return kind != Kind::Absent; }
  bool is_name(std::string_view name) const { return kind == Kind::Name && text == name; }
  bool is_sequence() const { return kind == Kind::Tuple || kind == Kind::List; }
  /// The name that a call calls, or "".
  std::string_view callee() const;
  /// The argument of a call at `position` or under `keyword`. Null if it is missing or None.
  const Expr* argument(size_t position, std::string_view keyword) const;
  const Expr* keyword(std::string_view name) const { return argument(SIZE_MAX, name); }
};

struct Statement {
  enum class Kind : uint8_t {
    Assign,    ///< target: annotation = value. Either of the last two may be absent.
    Evaluate,  ///< value
    Return,    ///< return value
    Assert,    ///< assert value, which is a condition or a tuple of one and a message
    If,        ///< if value: body, else: otherwise
    For,       ///< for target in value: body
    With,      ///< with value as target: body
  };
  Kind kind = Kind::Evaluate;
  Position at;
  Expr target;
  Expr annotation;
  Expr value;
  std::vector<Statement> body;
  std::vector<Statement> otherwise;
};

using Statements = std::vector<Statement>;

struct Parameter {
  std::string name;
  Position at;
  Expr annotation;
};

/// An @R.function or a @T.prim_func.
struct Function {
  std::string name;
  Position at;
  Expr decorator;
  std::vector<std::string> size_parameters;  ///< def name[n, m](...)
  std::vector<Parameter> parameters;
  Expr result;
  Statements body;

  bool is_loop_level() const;
  bool is_private() const;
};

struct Module {
  std::string file;
  std::string name = "Module";
  Statements globals;     ///< The plain assignments before the module, such as `n = TypeVar("n")`.
  Statements attributes;  ///< What the class holds besides functions, such as I.module_attrs(...).
  std::vector<Function> functions;

  const Function* find(std::string_view function) const;
  /// The last assignment to a global of this name, or null.
  const Statement* global(std::string_view variable) const;
};

/// Calls `visitor` on each expression, and afterwards on its parts.
void for_each_expression(Expr& root, const std::function<void(Expr&)>& visitor);
void for_each_expression(Function& function, const std::function<void(Expr&)>& visitor);

}  // namespace insitu::relax
