#include "relax/sizes.h"

#include <algorithm>

#include "relax/expression_parser.h"
#include "relax/literals.h"

namespace insitu::relax {
namespace {

/// Bounds the work on globals that are defined in terms of one another.
constexpr int kMaxGlobalsInASize = 200;
constexpr int64_t kMaxExponent = 62;

/// A few lines that square a size again and again would make one of any length.
constexpr int kMaxSizeParts = 1000;

void spend_on_parts(const Index& size, int& budget) {
  for (const Term& term : size.terms()) {
    for (const Atom& atom : term.atoms) {
      if (--budget < 0) fail("this size has more than {} parts", kMaxSizeParts);
      if (atom->kind == AtomKind::Size || atom->kind == AtomKind::Axis) continue;
      spend_on_parts(atom->left, budget);
      spend_on_parts(atom->right, budget);
    }
  }
}

Index one_if_nonnegative(const Index& a) { return min(max(a + 1, 0), 1); }

std::optional<Index> compare_sizes(std::string_view operation, const Index& a, const Index& b) {
  if (operation == "<") return one_if_nonnegative(b - a - 1);
  if (operation == "<=") return one_if_nonnegative(b - a);
  if (operation == ">") return one_if_nonnegative(a - b - 1);
  if (operation == ">=") return one_if_nonnegative(a - b);
  if (operation != "==" && operation != "!=") return {};
  const Index same = min(one_if_nonnegative(a - b), one_if_nonnegative(b - a));
  return operation == "==" ? same : 1 - same;
}

std::optional<Index> divide_sizes(std::string_view operation, const Index& a, const Index& b) {
  const bool floors = operation == "//" || operation == "T.floordiv" || operation == "T.FloorDiv";
  const bool wraps = operation == "%" || operation == "T.floormod" || operation == "T.FloorMod";
  if (b.uses_axes() || (b.is_constant() && b.constant_term() <= 0)) return {};
  if (floors) return floor_div(a, b);
  if (wraps) return mod(a, b);
  if (operation == "T.ceildiv") return ceil_div(a, b);
  const bool truncates = operation == "T.truncdiv" || operation == "T.Div";
  const bool remains = operation == "T.truncmod" || operation == "T.Mod";
  if ((!truncates && !remains) || !provably_nonnegative(a)) return {};
  return truncates ? floor_div(a, b) : mod(a, b);
}

std::optional<Index> combine_sizes(std::string_view operation, const Index& a, const Index& b) {
  if (operation == "+" || operation == "T.Add") return a + b;
  if (operation == "-" || operation == "T.Sub") return a - b;
  if (operation == "*" || operation == "T.Mul") return a * b;
  if (operation == "T.min" || operation == "min" || operation == "and") return min(a, b);
  if (operation == "T.max" || operation == "max" || operation == "or") return max(a, b);
  if (operation == "**" && b.is_constant() && b.constant_term() >= 0 &&
      b.constant_term() <= kMaxExponent && a.is_constant()) {
    return product(Indices(static_cast<size_t>(b.constant_term()), a));
  }
  if (const auto quotient = divide_sizes(operation, a, b)) return quotient;
  return compare_sizes(operation, a, b);
}

class SizeEvaluator {
 public:
  SizeEvaluator(const Module& module, const SizeLookup& lookup)
      : module_(module), lookup_(lookup) {}

  Index evaluate(const Expr& expr) {
    if (const auto literal = integer_literal(expr)) return *literal;
    if (expr.kind == Expr::Kind::Name) return named(expr.text);
    if (expr.kind == Expr::Kind::String) {
      spend();
      return is_identifier(expr.text) ? named(expr.text) : evaluate(parse_expression(expr.text));
    }
    if (expr.callee() == "T.Cast" && expr.items.size() == 3) return evaluate(expr.items[2]);
    const bool call = expr.kind == Expr::Kind::Call;
    if (!call && expr.kind != Expr::Kind::Operator) fail("expected a size");
    Indices arguments;
    for (size_t i = call ? 1 : 0; i < expr.items.size(); ++i) {
      arguments.push_back(evaluate(expr.items[i]));
    }
    const std::string_view operation = call ? expr.callee() : expr.text;
    const std::optional<Index> result = apply_to_sizes(operation, arguments);
    if (!result) fail("'{}' of {} is not a size", operation, to_string(arguments));
    return *result;
  }

 private:
  void spend() {
    if (++steps_ > kMaxGlobalsInASize) fail("this size is defined through too many others");
  }

  Index named(const std::string& name) {
    if (const auto size = lookup_(name)) return *size;
    const Statement* global = module_.global(name);
    if (global == nullptr || declares_sizes(global->value)) {
      fail("the size {} has no value here; a parameter or a match_cast must give it one", name);
    }
    if (!global->value) fail("{} is computed by Python, which insitu does not run", name);
    spend();
    return evaluate(global->value);
  }

  const Module& module_;
  const SizeLookup& lookup_;
  int steps_ = 0;
};

}  // namespace

std::optional<Index> apply_to_sizes(std::string_view operation, const Indices& arguments) {
  int budget = kMaxSizeParts;
  for (const Index& argument : arguments) spend_on_parts(argument, budget);
  if (arguments.size() == 2) return combine_sizes(operation, arguments[0], arguments[1]);
  if (arguments.size() == 1) {
    const Index& a = arguments[0];
    if (operation == "+" || operation == "T.int64" || operation == "T.int32") return a;
    if (operation == "-") return -a;
    if (operation == "not") return 1 - a;
    if (operation == "T.abs") return max(a, -a);
  }
  if (arguments.size() == 3 && (operation == "T.Select" || operation == "T.if_then_else")) {
    return arguments[2] + arguments[0] * (arguments[1] - arguments[2]);
  }
  return {};
}

Index evaluate_size(const Expr& expr, const Module& module, const SizeLookup& lookup) {
  return located(module, expr.at, [&] { return SizeEvaluator(module, lookup).evaluate(expr); });
}

bool declares_sizes(const Expr& value) {
  if (value.kind == Expr::Kind::Tuple) {
    return !value.items.empty() &&
           std::all_of(value.items.begin(), value.items.end(), declares_sizes);
  }
  const std::string_view callee = value.callee();
  if (callee == "T.int64" || callee == "T.int32") return value.argument(0, "expr") == nullptr;
  return callee == "T.var" || callee.ends_with("Var");
}

std::optional<std::string> unbound_size(const Expr& dimension, const Module& module,
                                        const SizeLookup& lookup) {
  const bool named = dimension.kind == Expr::Kind::Name || dimension.kind == Expr::Kind::String;
  if (!named || !is_identifier(dimension.text) || lookup(dimension.text)) return {};
  const Statement* global = module.global(dimension.text);
  if (global != nullptr && !declares_sizes(global->value)) return {};
  return dimension.text;
}

}  // namespace insitu::relax
