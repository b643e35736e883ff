#include "transform/expressions.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <map>
#include <set>

#include "kernel/interpreter.h"
#include "kernel/quantization.h"
#include "kernel/small_index.h"

namespace insitu {
namespace {

using Visited = std::set<std::tuple<const ScalarNode*, size_t, bool>>;

void find_reads(const Scalar& node, const Indices& reduced, bool conditional, Visited& seen,
                std::vector<Read>& reads) {
  if (!seen.emplace(node.get(), reduced.size(), conditional).second) return;
  if (reads_operand(node)) reads.push_back({node, reduced, conditional});
  if (node->op == ScalarOp::Reduce) {
    Indices inner = reduced;
    inner.insert(inner.end(), node->indices.begin(), node->indices.end());
    find_reads(node->args[0], inner, conditional, seen, reads);
    return;
  }
  bool is_lazy = node->op == ScalarOp::Guard || node->op == ScalarOp::Lookup;
  for (size_t i = 0; i < node->args.size(); ++i) {
    find_reads(node->args[i], reduced, conditional || (is_lazy && i > 0), seen, reads);
  }
}

bool is_constant_node(const Scalar& node) { return node->op == ScalarOp::Constant; }

bool is_one(const Scalar& node) {
  return is_constant_node(node) && node->bits == integer(node.dtype(), 1)->bits;
}

Scalar evaluate_constant(const Scalar& node) {
  Tensor value = interpret(Kernel{.result = {node.dtype(), {}}, .pieces = {{.body = node}}}, {});
  uint64_t bits = 0;
  std::memcpy(&bits, value.data, size_of(node.dtype()));
  return constant_bits(node.dtype(), bits);
}

Scalar simplify_arithmetic(const Scalar& node) {
  const Scalar& a = node->args[0];
  const Scalar& b = node->args[1];
  if ((node->op == ScalarOp::Mul || node->op == ScalarOp::Div) && is_one(b)) return a;
  if (node->op == ScalarOp::Mul && is_one(a)) return b;
  bool adds = node->op == ScalarOp::Add || node->op == ScalarOp::Sub;
  if (adds && is_integer(node.dtype()) && is_constant_node(b) && b->bits == 0) return a;
  auto left = as_small_index(a);
  auto right = as_small_index(b);
  if (!left || !right || node->op == ScalarOp::Div) return node;
  if (node->op == ScalarOp::Mul) return index_value(*left * *right);
  return index_value(node->op == ScalarOp::Add ? *left + *right : *left - *right);
}

Scalar drop_unit_axes(const Scalar& sum) {
  ScalarNode changed = *sum;
  Indices units;
  std::erase_if(changed.indices, [&](const Index& axis) {
    if (axis.extent() == 1) units.push_back(axis);
    return axis.extent() == 1;
  });
  if (units.empty()) return sum;
  changed.args[0] = substitute(changed.args[0], units, Indices(units.size()));
  return changed.indices.empty() ? changed.args[0] : Scalar(std::move(changed));
}

/// A divisor of the axis's extent by which the index divides the axis, if there is one.
std::optional<Index> divisor_of(const Index& index, const Index& axis) {
  for (const Term& term : index.terms()) {
    for (const Atom& atom : term.atoms) {
      bool divides = atom->kind == AtomKind::FloorDiv || atom->kind == AtomKind::Mod;
      if (!divides || !atom->left.uses(axis)) continue;
      if (atom->left == axis && atom->right != axis.extent() &&
          exact_div(axis.extent(), atom->right))
        return atom->right;
      if (auto inner = divisor_of(atom->left, axis)) return inner;
    }
  }
  return std::nullopt;
}

/// A reduction over a flattened axis becomes one over the axes that were flattened.
Scalar unflatten_axes(const Scalar& sum) {
  int divisions = 0;
  std::optional<std::pair<size_t, Index>> found;
  for (const Read& read : reads_in(sum)) {
    divisions += count_divisions(read.load->indices);
    for (const Index& index : read.load->indices) {
      for (size_t i = 0; i < sum->indices.size() && !found; ++i) {
        if (auto divisor = divisor_of(index, sum->indices[i])) found = {i, *divisor};
      }
    }
  }
  if (!found) return sum;
  const auto& [i, divisor] = *found;
  Indices parts = make_axes({*exact_div(sum->indices[i].extent(), divisor), divisor});
  ScalarNode changed = *sum;
  changed.args[0] = substitute(sum->args[0], {sum->indices[i]}, {parts[0] * divisor + parts[1]});
  changed.indices[i] = parts[1];
  changed.indices.insert(changed.indices.begin() + static_cast<int>(i), parts[0]);
  for (const Read& read : reads_in(changed.args[0]))
    divisions -= count_divisions(read.load->indices);
  return divisions > 0 ? unflatten_axes(Scalar(std::move(changed))) : sum;
}

Scalar strip_casts(Scalar node) {
  while (node->op == ScalarOp::Cast) node = node->args[0];
  return node;
}

/// The load that a factor converts, or the narrow weights that it works out its value from.
Scalar factor_load(const Editor& editor, const Scalar& factor) {
  Scalar load = leading_load(factor);
  if (!load || !reads_operand(load)) return {};
  if (strip_casts(factor).get() == load.get()) return load;
  if (is_scaled_cache(editor, factor)) return load;
  auto is_weight = [&](const Read& read) { return editor.is_constant(value_read(read.load)); };
  return size_of(load.dtype()) <= 2 && std::ranges::all_of(reads_in(factor), is_weight) ? load
                                                                                        : Scalar();
}

/// The byte that `x` dequantises and quantises alike, or null.
Scalar requantized_code(const Scalar& x) {
  constexpr double kLargestScale = 1e30;
  auto found = as_quantization(x);
  if (!found || found->value->op != ScalarOp::Div) return {};
  const Scalar& real = found->value->args[0];
  const Scalar& scale = found->value->args[1];
  if (real->op != ScalarOp::Mul || !is_constant_node(scale) || !is_constant_node(real->args[1]) ||
      real->args[1]->bits != scale->bits)
    return {};
  double size = decode_float(scale->bits, DType::F32);
  Scalar code = centred_code(real->args[0], found->zero);
  bool is_safe = size * kLargestScale > 1 && size < kLargestScale;
  return code && code.dtype() == x.dtype() && is_safe ? code : Scalar();
}

/// x / c as x * (1 / c), or null.
Scalar by_reciprocal(const Scalar& x) {
  if (x.dtype() != DType::F32 || x->op != ScalarOp::Div || !is_constant_node(x->args[1])) return {};
  auto reciprocal = static_cast<float>(1 / decode_float(x->args[1]->bits, DType::F32));
  return std::isnormal(reciprocal) ? x->args[0] * number(DType::F32, reciprocal) : Scalar();
}

}  // namespace

bool is_windowed(const Scalar& load, const Indices& reduced) {
  return std::any_of(load->indices.begin(), load->indices.end(), [&](const Index& index) {
    Indices axes;
    collect_axes(index, axes);
    auto inner = std::count_if(reduced.begin(), reduced.end(),
                               [&](const Index& axis) { return index.uses(axis); });
    return inner > 0 && inner < std::ssize(axes) && count_divisions(index) == 0;
  });
}

std::vector<Read> reads_in(const Scalar& body) {
  Visited seen;
  std::vector<Read> reads;
  find_reads(body, {}, false, seen, reads);
  return reads;
}

Indices axes_used_by(const Scalar& body, Indices axes) {
  std::erase_if(axes, [&](const Index& axis) { return !uses_axis(body, axis); });
  return axes;
}

Indices concatenated(Indices a, const Indices& b) {
  a.insert(a.end(), b.begin(), b.end());
  return a;
}

Scalar reduce_over(ScalarOp reducer, const Indices& axes, const Scalar& term) {
  return reduce(reducer, extents_of(axes),
                [&](const Indices& k) { return substitute(term, axes, k); });
}

std::vector<Scalar> reductions_in(const Scalar& body) {
  std::vector<Scalar> found;
  visit(body, [&](const Scalar& node) {
    if (node->op == ScalarOp::Reduce) found.push_back(node);
  });
  return found;
}

size_t count_nodes(const Scalar& body) {
  size_t count = 0;
  visit(body, [&](const Scalar&) { ++count; });
  return count;
}

bool contains(const Scalar& body, ScalarOp op) {
  bool found = false;
  visit(body, [&](const Scalar& node) { found = found || node->op == op; });
  return found;
}

int count_divisions(const Index& index) {
  int count = 0;
  for (const Term& term : index.terms()) {
    for (const Atom& atom : term.atoms) {
      if (atom->uses_axes && atom->kind != AtomKind::Axis) count += 1 + count_divisions(atom->left);
    }
  }
  return count;
}

int count_divisions(const Indices& indices) {
  int count = 0;
  for (const Index& index : indices) count += count_divisions(index);
  return count;
}

void inline_value(Kernel& reader, ValueId value, const Piece& definition) {
  std::map<Indices, Scalar> elements;
  rewrite_bodies(reader, [&](const Scalar& node) {
    if (node->op != ScalarOp::Load || !reads_operand(node) || value_read(node) != value)
      return node;
    auto [entry, fresh] = elements.try_emplace(node->indices);
    if (fresh) entry->second = substitute(definition.body, definition.axes, node->indices);
    return entry->second;
  });
}

Scalar simplify_node(const Scalar& node) {
  const std::vector<Scalar>& args = node->args;
  if (node->op >= ScalarOp::Select && std::all_of(args.begin(), args.end(), is_constant_node)) {
    return evaluate_constant(node);
  }
  switch (node->op) {
    case ScalarOp::Add:
    case ScalarOp::Sub:
    case ScalarOp::Mul:
    case ScalarOp::Div:
      return simplify_arithmetic(node);
    case ScalarOp::Reduce:
      return drop_unit_axes(sums_products(node) ? node : unflatten_axes(node));
    case ScalarOp::Lookup: {
      auto position = as_small_index(args[0]);
      bool safe = position && provably_nonnegative(*position) &&
                  provably_less(*position, node->indices[0].extent());
      return safe ? substitute(args[1], node->indices, {*position}) : node;
    }
    case ScalarOp::Guard: {
      const Scalar& inner = args[1];
      bool nested = inner->op == ScalarOp::Guard && is_constant_node(args[2]) &&
                    is_constant_node(inner->args[2]) && args[2]->bits == inner->args[2]->bits &&
                    reads_in(inner->args[0]).empty() && !contains(inner->args[0], ScalarOp::Lookup);
      return nested ? guard(args[0] & inner->args[0], inner->args[1], args[2]) : node;
    }
    case ScalarOp::Cast: {
      Scalar code = requantized_code(node);
      return code ? code : node;
    }
    case ScalarOp::Erf:
    case ScalarOp::Tanh:
    case ScalarOp::Round: {
      // A sum's own rounding already decides which way its ties fall.
      Scalar faster = by_reciprocal(args[0]);
      return faster && (node->op != ScalarOp::Round || sums_products(faster))
                 ? unary(node->op, faster)
                 : node;
    }
    default:
      return node;
  }
}

bool is_scaled_cache(const Editor& editor, const Scalar& x) {
  if (x->op != ScalarOp::Mul || x.dtype() != DType::F32 || x->args[0]->op != ScalarOp::Cast)
    return false;
  const auto is_stored = [&](const Scalar& load) {
    return load->op == ScalarOp::Load && reads_operand(load) && editor.is_pinned(value_read(load));
  };
  const Scalar& code = x->args[0]->args[0];
  return is_integer(code.dtype()) && size_of(code.dtype()) <= 2 && is_stored(code) &&
         is_stored(x->args[1]);
}

std::optional<Contraction> find_contraction(const Editor& editor, const Piece& piece) {
  std::vector<Scalar> sums = reductions_in(piece.body);
  bool has_blocks = sums.size() == 2 && sums[0].dtype() == DType::I32 &&
                    sums[1]->reducer == ScalarOp::Add && reductions_in(sums[1]).size() == 2;
  if ((sums.size() != 1 && !has_blocks) || sums[0]->reducer != ScalarOp::Add ||
      !sums[0]->args[0]->is_product())
    return std::nullopt;
  // The axes that a load uses must be the sum's and the piece's, and valid all over.
  for (const Read& read : reads_in(piece.body)) {
    if (!read.reduced.empty() && read.conditional) return std::nullopt;
  }
  const std::vector<Scalar>& factors = sums[0]->args[0]->args;
  Contraction found{.sum = sums[0],
                    .data = factor_load(editor, factors[0]),
                    .shared = factor_load(editor, factors[1]),
                    .blocks = has_blocks ? sums[1] : Scalar()};
  if (!found.data || !found.shared) return std::nullopt;
  if (const auto& kept = found.sum->encoding) {
    if (kept->shared == 0) std::swap(found.data, found.shared);
    found.lane_axis = std::ranges::find(piece.axes, kept->column) - piece.axes.begin();
    return found.lane_axis < piece.axes.size() ? std::optional(found) : std::nullopt;
  }
  std::vector<size_t> axes;
  for (size_t i = 0; i < piece.axes.size(); ++i) {
    if (uses_axis(found.data, piece.axes[i]) || uses_axis(found.shared, piece.axes[i]))
      axes.push_back(i);
  }
  // A sum of squares, or a dot product of rows, shares nothing between its results.
  auto is_in_both = [&](size_t i) {
    return uses_axis(found.data, piece.axes[i]) && uses_axis(found.shared, piece.axes[i]);
  };
  if (std::all_of(axes.begin(), axes.end(), is_in_both)) return std::nullopt;

  bool has_weights =
      editor.is_constant(value_read(found.shared)) || is_windowed(found.data, found.sum->indices);
  if (!has_weights && (editor.is_constant(value_read(found.data)) ||
                       !uses_axis(found.shared, piece.axes[axes.back()]))) {
    std::swap(found.data, found.shared);
    has_weights = editor.is_constant(value_read(found.shared));
  }
  found.lane_axis = axes.back();
  if (!has_weights) return found;
  // Of the axes of the weights, take one that the data lacks, and then the longest.
  std::erase_if(axes, [&](size_t i) { return !uses_axis(found.shared, piece.axes[i]); });
  if (axes.empty()) return std::nullopt;
  auto merit = [&](size_t i) {
    int64_t extent = editor.typical(piece.axes[i].extent());
    return std::tuple(extent >= 8, !uses_axis(found.data, piece.axes[i]), extent, i);
  };
  found.lane_axis = *std::max_element(axes.begin(), axes.end(),
                                      [&](size_t a, size_t b) { return merit(a) < merit(b); });
  return found;
}

Encoding Contraction::encoding(const Piece& piece) const {
  if (sum->encoding) return *sum->encoding;
  Encoding roles{.shared = leading_load(sum->args[0]->args[0]).get() == data.get() ? 1U : 0U,
                 .column = piece.axes[lane_axis]};
  for (const Index& index : data->indices) {
    for (const Term& term : index.terms()) {
      const AtomNode& atom = *term.atoms.back();
      if (atom.kind == AtomKind::FloorDiv && atom.left == roles.column)
        roles.group = atom.right.constant_term();
    }
  }
  return roles;
}

Scalar replace_node(const Scalar& body, const Scalar& node, const Scalar& replacement) {
  return rewrite(body,
                 [&](const Scalar& each) { return each.get() == node.get() ? replacement : each; });
}

}  // namespace insitu
