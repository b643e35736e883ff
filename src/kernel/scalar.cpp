#include "kernel/scalar.h"

#include <array>
#include <limits>
#include <optional>
#include <unordered_map>
#include <unordered_set>

#include "kernel/contraction.h"
#include "kernel/small_index.h"
#include "support/error.h"

namespace insitu {
namespace {

bool is_comparison(ScalarOp op) { return op >= ScalarOp::Equal; }

uint64_t all_ones(DType dtype) { return ~uint64_t{0} >> (64 - 8 * size_of(dtype)); }

void check_types(const ScalarNode& node) {
  ScalarOp op = node.op;
  for (const Scalar& arg : node.args) ensure(static_cast<bool>(arg), "an argument is present");
  if (op == ScalarOp::Select || op == ScalarOp::Guard) {
    ensure(node.args[0].dtype() == DType::Bool, "a condition is bool");
    ensure(node.args[1].dtype() == node.args[2].dtype(), "both choices have one dtype");
  } else if (op == ScalarOp::Bitcast) {
    ensure(size_of(node.dtype) == size_of(node.args[0].dtype()), "a bitcast keeps the width");
  } else if (op >= ScalarOp::Add) {
    DType dtype = node.args[0].dtype();
    ensure(dtype == node.args[1].dtype(), "both arguments have one dtype");
    ensure(op != ScalarOp::Atan2 || is_float(dtype), "atan2 takes floats");
    ensure(op < ScalarOp::And || is_comparison(op) || !is_float(dtype), "bit logic takes no float");
  } else if (op >= ScalarOp::Floor) {
    ensure(is_float(node.dtype), "a function of real numbers takes a float");
  } else if (op == ScalarOp::Not) {
    ensure(!is_float(node.dtype), "bit logic takes no float");
  }
}

std::optional<bool> decide_comparison(ScalarOp op, const Index& a, const Index& b) {
  if (provably_less(b, a)) return false;
  if (provably_less(a, b)) return op != ScalarOp::Equal;
  if (op == ScalarOp::Less) return provably_at_most(b, a) ? std::optional(false) : std::nullopt;
  bool holds = op == ScalarOp::Equal ? a == b : provably_at_most(a, b);
  return holds ? std::optional(true) : std::nullopt;
}

Scalar fold_logic(const ScalarNode& node) {
  for (size_t side = 0; side < 2; ++side) {
    if (node.args[side]->op != ScalarOp::Constant) continue;
    bool decides = (node.args[side]->bits != 0) == (node.op == ScalarOp::Or);
    return node.args[decides ? side : 1 - side];
  }
  return {};
}

/// A simpler expression of exactly the same value, or nothing.
Scalar fold(const ScalarNode& node) {
  const std::vector<Scalar>& args = node.args;
  if (node.op == ScalarOp::IndexValue && node.indices[0].is_constant()) {
    return integer(DType::I64, node.indices[0].constant_term());
  }
  if ((node.op == ScalarOp::Select || node.op == ScalarOp::Guard) &&
      args[0]->op == ScalarOp::Constant) {
    return args[args[0]->bits != 0 ? 1 : 2];
  }
  if ((node.op == ScalarOp::Cast || node.op == ScalarOp::Bitcast) &&
      args[0].dtype() == node.dtype) {
    return args[0];
  }
  if ((node.op == ScalarOp::And || node.op == ScalarOp::Or) && node.dtype == DType::Bool) {
    return fold_logic(node);
  }
  if (is_comparison(node.op)) {
    auto left = as_small_index(args[0]);
    auto right = as_small_index(args[1]);
    auto outcome = left && right ? decide_comparison(node.op, *left, *right) : std::nullopt;
    if (outcome) return constant_bits(DType::Bool, *outcome ? 1 : 0);
  }
  return {};
}

bool same_nodes(const std::vector<Scalar>& a, const std::vector<Scalar>& b) {
  for (size_t i = 0; i < a.size(); ++i) {
    if (a[i].get() != b[i].get()) return false;
  }
  return true;
}

void visit_once(const Scalar& node, std::unordered_set<const ScalarNode*>& seen,
                const std::function<void(const Scalar&)>& visitor) {
  if (!seen.insert(node.get()).second) return;
  for (const Scalar& arg : node->args) visit_once(arg, seen, visitor);
  visitor(node);
}

using Rewritten = std::unordered_map<const ScalarNode*, Scalar>;

Scalar rewrite_once(const Scalar& node, Rewritten& done,
                    const std::function<Scalar(const Scalar&)>& rewriter) {
  if (auto found = done.find(node.get()); found != done.end()) return found->second;
  std::vector<Scalar> args;
  for (const Scalar& arg : node->args) args.push_back(rewrite_once(arg, done, rewriter));
  if (same_nodes(args, node->args)) return done[node.get()] = rewriter(node);
  ScalarNode changed = *node;
  changed.args = args;
  // What folding leaves of it has been rewritten already, or is a new constant.
  Scalar folded = fold(changed);
  return done[node.get()] = folded ? folded : rewriter(Scalar(std::move(changed)));
}

bool binds_axes(const ScalarNode& node) {
  return node.op == ScalarOp::Reduce || node.op == ScalarOp::Lookup;
}

}  // namespace

const char* to_string(ScalarOp op) {
  static constexpr std::array kNames = {
      "constant", "index",   "load",       "load_bytes",  "lookup", "reduce", "select",    "guard",
      "cast",     "bitcast", "neg",        "abs",         "not",    "floor",  "ceil",      "round",
      "trunc",    "sqrt",    "exp",        "rough_exp",   "expm1",  "log",    "log1p",     "log2",
      "log10",    "tanh",    "erf",        "sin",         "cos",    "tan",    "asin",      "acos",
      "atan",     "sinh",    "cosh",       "asinh",       "acosh",  "atanh",  "add",       "sub",
      "mul",      "div",     "rem",        "min",         "max",    "pow",    "atan2",     "and",
      "or",       "xor",     "shift_left", "shift_right", "equal",  "less",   "less_equal"};
  static_assert(kNames.size() == static_cast<size_t>(ScalarOp::LessEqual) + 1);
  return kNames.at(static_cast<size_t>(op));
}

Scalar::Scalar(ScalarNode node) {
  check_types(node);
  // A rewrite may have simplified the product away, as where a factor turns out to be 1.
  if (node.encoding && !node.args[0]->is_product()) node.encoding.reset();
  Scalar folded = fold(node);
  node_ = folded ? std::move(folded.node_) : std::make_shared<const ScalarNode>(std::move(node));
}

Scalar constant_bits(DType dtype, uint64_t bits) {
  return Scalar({.op = ScalarOp::Constant, .dtype = dtype, .bits = bits & all_ones(dtype)});
}

Scalar number(DType dtype, double value) {
  if (is_float(dtype)) return constant_bits(dtype, encode_float(value, dtype));
  if (dtype == DType::Bool) return constant_bits(dtype, value != 0 ? 1 : 0);
  if (value != value) return constant_bits(dtype, 0);
  Scalar highest = identity(ScalarOp::Min, dtype);
  auto limit = static_cast<double>(highest->bits);
  if (value >= limit) return highest;
  if (value <= (is_signed_integer(dtype) ? -limit - 1 : 0)) return identity(ScalarOp::Max, dtype);
  if (value > 0) return constant_bits(dtype, static_cast<uint64_t>(value));
  return integer(dtype, static_cast<int64_t>(value));
}

Scalar integer(DType dtype, int64_t value) {
  if (!is_integer(dtype)) return number(dtype, static_cast<double>(value));
  return constant_bits(dtype, static_cast<uint64_t>(value));
}

Scalar identity(ScalarOp reducer, DType dtype) {
  if (reducer == ScalarOp::Add) return integer(dtype, 0);
  if (reducer == ScalarOp::Mul) return integer(dtype, 1);
  bool highest = reducer == ScalarOp::Min;
  if (is_float(dtype)) {
    return number(dtype, (highest ? 1 : -1) * std::numeric_limits<double>::infinity());
  }
  if (dtype == DType::Bool) return constant_bits(dtype, highest ? 1 : 0);
  uint64_t top = all_ones(dtype) >> (is_signed_integer(dtype) ? 1 : 0);
  return constant_bits(dtype, highest ? top : ~top);
}

Scalar index_value(const Index& index) {
  return Scalar({.op = ScalarOp::IndexValue, .dtype = DType::I64, .indices = {index}});
}

Scalar load(Source source, DType dtype, Indices indices) {
  return Scalar(
      {.op = ScalarOp::Load, .dtype = dtype, .indices = std::move(indices), .source = source});
}

Scalar load_bytes(Source source, DType dtype, const Index& first_byte) {
  return Scalar(
      {.op = ScalarOp::LoadBytes, .dtype = dtype, .indices = {first_byte}, .source = source});
}

Scalar lookup(const Scalar& position, const Index& extent,
              const std::function<Scalar(const Index&)>& body) {
  ensure(is_integer(position.dtype()), "a position is an integer");
  Index axis = Index::axis(extent);
  Scalar found = body(axis);
  return Scalar({.op = ScalarOp::Lookup,
                 .dtype = found.dtype(),
                 .args = {cast(DType::I64, position), found},
                 .indices = {axis}});
}

Scalar reduce(ScalarOp reducer, const Indices& extents,
              const std::function<Scalar(const Indices&)>& body) {
  Indices axes = make_axes(extents);
  Scalar element = body(axes);
  DType dtype = element.dtype();
  if (axes.empty()) return element;
  DType wide = dtype == DType::F16 || dtype == DType::BF16 ? DType::F32 : dtype;
  return cast(dtype, Scalar({.op = ScalarOp::Reduce,
                             .dtype = wide,
                             .args = {cast(wide, element)},
                             .indices = axes,
                             .reducer = reducer}));
}

Scalar select(const Scalar& condition, const Scalar& if_true, const Scalar& if_false) {
  return Scalar(
      {.op = ScalarOp::Select, .dtype = if_true.dtype(), .args = {condition, if_true, if_false}});
}

Scalar guard(const Scalar& condition, const Scalar& if_true, const Scalar& if_false) {
  return Scalar(
      {.op = ScalarOp::Guard, .dtype = if_true.dtype(), .args = {condition, if_true, if_false}});
}

Scalar with_fallback(const Scalar& is_ordinary, const Scalar& fast, const Scalar& slow) {
  return Scalar({.op = ScalarOp::Guard,
                 .dtype = fast.dtype(),
                 .args = {is_ordinary, fast, slow},
                 .is_fallback = true});
}

Scalar usual_path(const Scalar& body) {
  bool has_fallback = false;
  visit(body, [&](const Scalar& node) { has_fallback = has_fallback || node->is_fallback; });
  if (!has_fallback) return body;
  return rewrite(body, [](const Scalar& node) { return node->is_fallback ? node->args[1] : node; });
}

Scalar cast(DType dtype, const Scalar& a) {
  return Scalar({.op = ScalarOp::Cast, .dtype = dtype, .args = {a}});
}

Scalar bitcast(DType dtype, const Scalar& a) {
  return Scalar({.op = ScalarOp::Bitcast, .dtype = dtype, .args = {a}});
}

Scalar unary(ScalarOp op, const Scalar& a) {
  ensure(op >= ScalarOp::Neg && op < ScalarOp::Add, "the operation takes one argument");
  return Scalar({.op = op, .dtype = a.dtype(), .args = {a}});
}

Scalar binary(ScalarOp op, const Scalar& a, const Scalar& b) {
  ensure(op >= ScalarOp::Add, "the operation takes two arguments");
  return Scalar({.op = op, .dtype = is_comparison(op) ? DType::Bool : a.dtype(), .args = {a, b}});
}

Scalar in_range(const Index& index, const Index& low, const Index& high) {
  Scalar value = index_value(index);
  return less_equal(index_value(low), value) & less(value, index_value(high));
}

void visit(const Scalar& root, const std::function<void(const Scalar&)>& visitor) {
  std::unordered_set<const ScalarNode*> seen;
  visit_once(root, seen, visitor);
}

Scalar rewrite(const Scalar& root, const std::function<Scalar(const Scalar&)>& rewriter) {
  Rewritten done;
  return rewrite_once(root, done, rewriter);
}

Scalar substitute(const Scalar& root, const Indices& variables, const Indices& replacements) {
  Indices from = variables;
  Indices to = replacements;
  visit(root, [&](const Scalar& node) {
    if (!binds_axes(*node)) return;
    for (const Index& axis : node->indices) {
      from.push_back(axis);
      to.push_back(Index::axis(substitute(axis.extent(), variables, replacements)));
    }
  });
  return rewrite(root, [&](const Scalar& node) {
    if (node->indices.empty()) return node;
    ScalarNode changed = *node;
    for (Index& index : changed.indices) index = substitute(index, from, to);
    if (node->encoding) {
      Encoding encoding = *node->encoding;
      encoding.column = substitute(encoding.column, from, to);
      changed.encoding = std::make_shared<const Encoding>(std::move(encoding));
    }
    return Scalar(std::move(changed));
  });
}

Scalar expand_load_bytes(const Scalar& bytes, DType source_dtype, const Indices& source_shape) {
  auto unsigned_like = [](DType dtype) {
    static constexpr std::array kByWidth = {DType::U8, DType::U16, DType::U32, DType::U64};
    return kByWidth.at(static_cast<size_t>(__builtin_ctzll(size_of(dtype))));
  };
  int64_t source_width = size_of(source_dtype);
  DType whole = unsigned_like(bytes.dtype());
  Scalar joined;
  for (int64_t byte = 0; byte < size_of(whole); ++byte) {
    Index position = bytes->indices[0] + byte;
    Scalar element = load(bytes->source, source_dtype,
                          delinearize(floor_div(position, source_width), source_shape));
    DType word = unsigned_like(source_dtype);
    element = source_dtype == DType::Bool ? cast(word, element) : bitcast(word, element);
    Scalar shift = cast(word, index_value(mod(position, source_width) * 8));
    Scalar part = cast(whole, cast(DType::U8, binary(ScalarOp::ShiftRight, element, shift)));
    joined =
        byte == 0 ? part : joined | binary(ScalarOp::ShiftLeft, part, integer(whole, 8 * byte));
  }
  return bytes.dtype() == DType::Bool ? cast(DType::Bool, joined) : bitcast(bytes.dtype(), joined);
}

}  // namespace insitu
