#include "relax/tir/writer.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "graph/identity_copy.h"
#include "ops/formulas.h"
#include "ops/shape.h"
#include "relax/printer.h"
#include "relax/tir/elements.h"

namespace insitu::relax {
namespace {

/// Shared parts of an expression are written out at each use, which could grow without bound.
constexpr size_t kMaxExpressionText = size_t{1} << 22;

std::string dtype_text(DType dtype) { return fmt::format("\"{}\"", insitu::to_string(dtype)); }

std::string constant_element(DType dtype, uint64_t bits) {
  std::string literal = element_literal(dtype, bits);
  if (literal.starts_with("float(")) literal = literal.substr(6, literal.size() - 7);
  return fmt::format("T.{}({})", insitu::to_string(dtype), literal);
}

/// A format with the arguments {0} and {1}.
std::string pattern_of(ScalarOp op, DType dtype) {
  using enum ScalarOp;
  static const std::map<ScalarOp, const char*> kForBool = {
      {Not, "(not {0})"},
      {And, "({0} and {1})"},
      {Min, "({0} and {1})"},
      {Or, "({0} or {1})"},
      {Max, "({0} or {1})"},
      {Xor, "(T.Cast(\"int32\", {0}) != T.Cast(\"int32\", {1}))"},
      {Equal, "(T.Cast(\"int32\", {0}) == T.Cast(\"int32\", {1}))"},
      {Less, "((not {0}) and {1})"},
      {LessEqual, "((not {0}) or {1})"}};

  static const std::map<ScalarOp, const char*> kForAll = {
      {Add, "({0} + {1})"},           {Sub, "({0} - {1})"},
      {Mul, "({0} * {1})"},           {Div, "({0} / {1})"},
      {Rem, "T.truncmod({0}, {1})"},  {Equal, "({0} == {1})"},
      {Less, "({0} < {1})"},          {LessEqual, "({0} <= {1})"},
      {Not, "T.bitwise_not({0})"},    {And, "T.bitwise_and({0}, {1})"},
      {Or, "T.bitwise_or({0}, {1})"}, {Xor, "T.bitwise_xor({0}, {1})"},
      {Round, "T.nearbyint({0})"}};
  if (dtype == DType::Bool && kForBool.contains(op)) return kForBool.at(op);
  if (is_integer(dtype) && op == Div) return "T.truncdiv({0}, {1})";
  if (kForAll.contains(op)) return kForAll.at(op);
  return fmt::format("T.{}({})", insitu::to_string(op), op >= Add ? "{0}, {1}" : "{0}");
}

/// The same value in terms of what TVM has, or null if TVM has this operation.
Scalar in_terms_of_others(const Scalar& x, const Kernel& kernel) {
  using enum ScalarOp;
  const DType dtype = x.dtype();
  if (x->op == Neg)
    return is_float(dtype) ? x->args[0] * number(dtype, -1) : integer(dtype, 0) - x->args[0];
  if (x->op == RoughExp) return unary(Exp, x->args[0]);
  if (x->op == Expm1) {
    return unary(Tanh, x->args[0] * number(dtype, 0.5)) *
           (unary(Exp, x->args[0]) + number(dtype, 1));
  }
  if (x->op == Pow && !is_float(dtype)) {
    return cast(dtype, binary(Pow, cast(DType::F64, x->args[0]), cast(DType::F64, x->args[1])));
  }
  if (x->op != LoadBytes) return {};
  const TensorType source = kernel.type_of(x->source);
  const std::optional<Index> element = exact_div(x->indices[0], size_of(source.dtype));
  const bool whole = element && size_of(dtype) == size_of(source.dtype) &&
                     (dtype == DType::Bool) == (source.dtype == DType::Bool);
  if (!whole) return expand_load_bytes(x, source.dtype, source.shape);
  return bitcast(dtype, load(x->source, source.dtype, delinearize(*element, source.shape)));
}

/// Quantisation relies on a cast to a narrow integer saturating, which TVM's does not.
Scalar saturated(const Scalar& x, DType target) {
  if (!is_float(x.dtype()) || !is_integer(target) || size_of(target) > 2) return x;
  const auto highest = static_cast<double>(identity(ScalarOp::Min, target)->bits);
  const double lowest = is_signed_integer(target) ? -highest - 1 : 0;
  const Scalar wide = ops::widen(x);
  return max(min(wide, ops::like(wide, highest)), ops::like(wide, lowest));
}

/// What surrounds an expression.
struct Surroundings {
  Indices axes;
  std::vector<Scalar> guards;
  std::vector<LookupAxis> lookups;
  bool is_ordered = false;
};

class LoopWriter {
 public:
  LoopWriter(const Graph& graph, const KernelGroup& group)
      : graph_(graph), group_(group), sizes_(group.sizes()) {}

  LoopFunction write() {
    LoopFunction function;
    const std::string parameters = write_parameters(function.size_arguments);
    function.size_count = sizes_.size() + free_sizes_;
    std::string assertions;
    for (const Node* node : group_.nodes) {
      if (const auto* requirement = std::get_if<Require>(&node->op)) {
        assertions +=
            fmt::format("        assert {} {} {}, {}\n", index(requirement->left, {}),
                        requirement->relation == Require::Relation::Equal ? "==" : "<=",
                        index(requirement->right, {}), relax::quoted(requirement->message));
      } else {
        write_kernel(*node);
      }
    }
    // An argument that is overwritten may share its bytes with another. A fused function would
    // promise that none do, and may interleave its loops, so FuseOps is told that this is opaque.
    const char* attributes = group_.destination()
                                 ? "        T.func_attr({\"op_pattern\": 8})\n"
                                 : "        T.func_attr({\"tirx.noalias\": True})\n";
    if (loops_.empty()) loops_ = "        with T.sblock(\"nothing\"):\n            T.evaluate(0)\n";
    function.definition =
        fmt::format("({}):\n{}{}{}{}", parameters, attributes, allocations_, assertions, loops_);
    return function;
  }

 private:
  std::string write_parameters(Indices& size_arguments) {
    std::vector<std::string> parameters;
    size_arguments = sizes_;
    const auto add_buffer = [&](ValueId value, const std::string& name) {
      const TensorType& type = graph_.type(value);
      std::vector<std::string> shape;
      for (const Index& size : type.shape) {
        const bool plain = size.is_constant() || size.is_size();
        const std::string text =
            is_polynomial(size) ? index(size, {}) : size_variable(sizes_.size() + free_sizes_++);
        shape.push_back(plain || !is_polynomial(size) ? text : relax::quoted(text));
        std::erase(size_arguments, size);
      }
      buffers_[value] = name;
      parameters.push_back(
          fmt::format("{}: T.Buffer({}, {})", name, tuple_text(shape), dtype_text(type.dtype)));
    };
    const ValueIds arguments = group_.arguments();
    for (size_t i = 0; i < arguments.size(); ++i) add_buffer(arguments[i], fmt::format("arg{}", i));
    if (const auto destination = group_.destination()) {
      buffers_[group_.results[0]] = buffers_.at(*destination);
    } else {
      for (size_t i = 0; i < group_.results.size(); ++i)
        add_buffer(group_.results[i], fmt::format("out{}", i));
    }
    auto position = parameters.begin() + std::ssize(arguments);
    for (const Index& size : size_arguments)
      position = parameters.insert(position, index(size, {}) + ": T.int64") + 1;
    return comma_separated(parameters);
  }

  std::string allocate(const TensorType& type) {
    std::string name = fmt::format("tmp{}", temporaries_++);
    allocations_ += fmt::format("        {} = T.sblock_alloc_buffer({}, {})\n", name,
                                tuple_text(index_list(type.shape, {})), dtype_text(type.dtype));
    return name;
  }

  void write_kernel(const Node& node) {
    node_ = &node;
    const Kernel& kernel = *node.kernel();
    locals_.clear();
    axis_numbers_.clear();
    for (const Stage& stage : kernel.locals) {
      locals_.push_back(allocate(stage.type()));
      write_piece({stage.axes, stage.axes, stage.body}, locals_.back(), false);
    }
    if (!buffers_.contains(node.results[0])) buffers_[node.results[0]] = allocate(kernel.result);
    for (const Piece& piece : kernel.pieces) {
      const bool first = &piece == kernel.pieces.data();
      if (first && node.requested_destination &&
          is_identity_copy(node, piece, *node.requested_destination))
        continue;
      // TVM takes a function for a reshape if any one of its blocks copies the whole argument.
      const bool misleads = kernel.pieces.size() > 1 && piece.body->is_load() &&
                            product(extents_of(piece.axes)) == kernel.result.element_count();
      write_piece(piece, buffers_[node.results[0]], misleads);
    }
  }

  void write_piece(const Piece& piece, const std::string& buffer, bool as_plain_loops) {
    const Surroundings around{
        piece.axes, {}, piece.lookups, !piece.sequential.empty() || !piece.lookups.empty()};
    const std::string target = element(buffer, piece.write, around);
    if (piece.body->op == ScalarOp::Reduce && !around.is_ordered && !node_->requested_destination) {
      return write_reduction(piece.body, target, around);
    }
    const std::string store = target + " = " + expression(piece.body, around);
    if (!around.is_ordered && !as_plain_loops) return write_block(piece.axes, {}, {store});
    loops_ += fmt::format("        with T.sblock(\"block{}\"):\n", blocks_++);
    if (!piece.axes.empty()) loops_ += "            " + loop_header(piece.axes, "v") + "    ";
    loops_ += "            " + store + "\n";
  }

  void write_reduction(const Scalar& reduction, const std::string& target, Surroundings around) {
    const Indices spatial = around.axes;
    const std::vector<Scalar> guards = std::exchange(around.guards, {});
    around.axes = ops::joined(spatial, reduction->indices);
    const Scalar start = identity(reduction->reducer, reduction.dtype());
    Scalar term = reduction->args[0];
    for (auto it = guards.rbegin(); it != guards.rend(); ++it) term = guard(*it, term, start);
    const std::string first = target + " = " + expression(start, around);
    const std::string next =
        target + " = " +
        fmt::format(fmt::runtime(pattern_of(reduction->reducer, reduction.dtype())), target,
                    expression(term, around));
    // T.init does not run if there is nothing to reduce.
    if (provably_less(0, product(extents_of(reduction->indices)))) {
      return write_block(spatial, reduction->indices, {"with T.init():", "    " + first, next});
    }
    write_block(spatial, {}, {first});
    write_block(spatial, reduction->indices, {next});
  }

  std::string loop_header(const Indices& axes, std::string_view prefix) {
    const char* range = axes.size() == 1 ? "range" : "T.grid";
    return fmt::format("for {} in {}({}):\n", axis_names(axes, prefix), range,
                       comma_separated(index_list(extents_of(axes), {})));
  }

  void write_block(const Indices& spatial, const Indices& reducing,
                   const std::vector<std::string>& lines) {
    const Indices axes = ops::joined(spatial, reducing);
    std::string indent(8, ' ');
    if (!axes.empty()) {
      loops_ += indent + loop_header(axes, "i");
      indent += "    ";
    }
    loops_ += fmt::format("{}with T.sblock(\"block{}\"):\n", indent, blocks_++);
    indent += "    ";
    const std::string kinds = std::string(spatial.size(), 'S') + std::string(reducing.size(), 'R');
    loops_ +=
        indent + (axes.empty() ? "v = T.axis.spatial(T.int64(1), T.int64(0))\n"
                               : fmt::format("{} = T.axis.remap(\"{}\", [{}])\n",
                                             axis_names(axes, "v"), kinds, axis_names(axes, "i")));
    for (const std::string& line : lines) loops_ += indent + line + "\n";
  }

  std::string axis_names(const Indices& axes, std::string_view prefix) {
    std::vector<std::string> names;
    for (const Index& axis : axes) {
      names.push_back(fmt::format("{}{}", prefix,
                                  axis_numbers_.emplace(axis, axis_numbers_.size()).first->second));
    }
    return comma_separated(names);
  }

  std::string index(const Index& value, const Surroundings& around) {
    const auto variable = [&](const Index& name) {
      for (const LookupAxis& looked_up : around.lookups) {
        if (looked_up.axis == name) return expression(cast(DType::I64, looked_up.position), around);
      }
      if (name.is_axis()) return axis_names({name}, "v");
      return size_variable(
          static_cast<size_t>(std::find(sizes_.begin(), sizes_.end(), name) - sizes_.begin()));
    };
    return spell_index(value, variable,
                       [](int64_t number) { return fmt::format("T.int64({})", number); });
  }

  std::vector<std::string> index_list(const Indices& indices, const Surroundings& around) {
    std::vector<std::string> texts;
    for (const Index& each : indices) texts.push_back(index(each, around));
    return texts;
  }

  std::string element(const std::string& buffer, const Indices& indices,
                      const Surroundings& around) {
    return fmt::format("{}[{}]", buffer,
                       indices.empty() ? "()" : comma_separated(index_list(indices, around)));
  }

  const std::string& buffer_of(Source source) const {
    const auto number = static_cast<size_t>(source.number);
    if (source.kind == Source::Kind::Local) return locals_[number];
    return buffers_.at(source.kind == Source::Kind::Result ? node_->results[0]
                                                           : node_->operands[number]);
  }

  /// TVM reduces only into a buffer, so a reduction inside an expression gets one of its own.
  std::string hoisted(const Scalar& reduction, Surroundings around) {
    visit(reduction, [&](const Scalar& part) {
      if (part->is_load() && part->source.kind == Source::Kind::Result) {
        fail_at(node_->place, "{} reduces over its own result, which cannot be printed as Relax",
                node_->label);
      }
    });
    std::vector<Scalar> parts = around.guards;
    parts.push_back(reduction);
    for (const LookupAxis& looked_up : around.lookups) parts.push_back(looked_up.position);
    std::erase_if(around.axes, [&](const Index& axis) {
      return std::none_of(parts.begin(), parts.end(),
                          [&](const Scalar& part) { return uses_any(part, {axis}); });
    });
    const auto key = std::pair(reduction.get(), around.axes);
    if (around.guards.empty() && hoisted_.contains(key)) return hoisted_[key].second;
    std::string target =
        element(allocate({reduction.dtype(), extents_of(around.axes)}), around.axes, around);
    if (around.guards.empty()) hoisted_[key] = {reduction, target};
    write_reduction(reduction, target, around);
    return target;
  }

  std::string expression(const Scalar& x, const Surroundings& around) {
    std::string text = dispatch(x, around);
    if (text.size() > kMaxExpressionText)
      fail_at(node_->place, "{} is too large to print as Relax", node_->label);
    return text;
  }

  std::string choice(const Scalar& x, Surroundings around) {
    const std::string condition = expression(x->args[0], around);
    const bool guards = x->op == ScalarOp::Guard;
    if (guards) around.guards.push_back(x->args[0]);
    const std::string if_true = expression(x->args[1], around);
    if (guards) around.guards.back() = ~x->args[0];
    return fmt::format("T.{}({}, {}, {})", guards ? "if_then_else" : "Select", condition, if_true,
                       expression(x->args[2], around));
  }

  std::string dispatch(const Scalar& x, const Surroundings& around) {
    using enum ScalarOp;
    if (const Scalar other = in_terms_of_others(x, *node_->kernel()))
      return expression(other, around);
    const auto argument = [&](size_t i) { return expression(x->args[i], around); };
    switch (x->op) {
      case Constant:
        return constant_element(x.dtype(), x->bits);
      case IndexValue:
        return "(" + index(x->indices[0], around) + ")";
      case Load:
        return element(buffer_of(x->source), x->indices, around);
      case Lookup: {
        Surroundings inner = around;
        inner.lookups.push_back({x->indices[0], x->args[0]});
        return expression(x->args[1], inner);
      }
      case Reduce:
        return hoisted(x, around);
      case Select:
      case Guard:
        return choice(x, around);
      case Cast:
        return fmt::format("T.Cast({}, {})", dtype_text(x.dtype()),
                           expression(saturated(x->args[0], x.dtype()), around));
      case Bitcast:
        return fmt::format("T.reinterpret({}, {})", dtype_text(x.dtype()), argument(0));
      default:
        break;
    }
    const std::string first = argument(0);
    const std::string second = x->args.size() > 1 ? argument(1) : "";
    // TVM would fold x == x to True.
    if (x->op == Equal && is_float(x->args[0].dtype()) && first == second)
      return "(not T.isnan(" + first + "))";
    return fmt::format(fmt::runtime(pattern_of(x->op, x->args[0].dtype())), first, second);
  }

  const Graph& graph_;
  const KernelGroup& group_;
  Indices sizes_;
  const Node* node_ = nullptr;
  std::map<ValueId, std::string> buffers_;
  std::vector<std::string> locals_;
  std::map<Index, size_t> axis_numbers_;
  std::map<std::pair<const ScalarNode*, Indices>, std::pair<Scalar, std::string>> hoisted_;
  std::string allocations_;
  std::string loops_;
  size_t free_sizes_ = 0;  ///< Dimensions that are declared as anything at all.
  size_t temporaries_ = 0;
  size_t blocks_ = 0;
};

}  // namespace

ValueIds KernelGroup::arguments() const {
  ValueIds found;
  std::set<ValueId> known;
  for (const Node* node : nodes) {
    for (const ValueId operand : node->operands) {
      if (known.insert(operand).second) found.push_back(operand);
    }
    known.insert(node->results.begin(), node->results.end());
  }
  return found;
}

Indices KernelGroup::sizes() const {
  Indices found;
  for (const Node* node : nodes) {
    const auto* requirement = std::get_if<Require>(&node->op);
    for (const Index& size : requirement != nullptr ? Indices{requirement->left, requirement->right}
                                                    : sizes_of(*node->kernel())) {
      collect_sizes(size, found);
    }
  }
  return found;
}

std::optional<ValueId> KernelGroup::destination() const {
  const auto last = std::find_if(nodes.rbegin(), nodes.rend(),
                                 [](const Node* node) { return node->kernel() != nullptr; });
  return last == nodes.rend() ? std::nullopt : (*last)->requested_destination;
}

bool is_polynomial(const Index& size) {
  return std::all_of(size.terms().begin(), size.terms().end(), [](const Term& term) {
    return std::all_of(term.atoms.begin(), term.atoms.end(),
                       [](const Atom& atom) { return atom->kind == AtomKind::Size; });
  });
}

std::string size_variable(size_t number) { return fmt::format("extent{}", number); }

LoopFunction write_loops(const Graph& graph, const KernelGroup& group) {
  return LoopWriter(graph, group).write();
}

std::string spell_index(const Index& index,
                        const std::function<std::string(const Index&)>& variable,
                        const std::function<std::string(int64_t)>& literal) {
  const auto spell_atom = [&](const Atom& atom) {
    if (atom->kind == AtomKind::Size || atom->kind == AtomKind::Axis) return variable(Index(atom));
    const std::string left = spell_index(atom->left, variable, literal);
    const std::string right = spell_index(atom->right, variable, literal);
    if (atom->kind == AtomKind::Min) return fmt::format("T.min({}, {})", left, right);
    if (atom->kind == AtomKind::Max) return fmt::format("T.max({}, {})", left, right);
    return fmt::format("(({}) {} ({}))", left, atom->kind == AtomKind::Mod ? "%" : "//", right);
  };
  std::string text;
  for (const Term& term : index.terms()) {
    if (!text.empty()) text += " + ";
    for (const Atom& atom : term.atoms)
      text += (&atom == term.atoms.data() ? "" : " * ") + spell_atom(atom);
    if (term.coefficient != 1) text += " * " + literal(term.coefficient);
  }
  if (text.empty()) return literal(index.constant_term());
  return index.constant_term() == 0 ? text : text + " + " + literal(index.constant_term());
}

std::string comma_separated(const std::vector<std::string>& items) {
  std::string text;
  for (const std::string& item : items) text += (&item == items.data() ? "" : ", ") + item;
  return text;
}

std::string tuple_text(const std::vector<std::string>& items) {
  return "(" + comma_separated(items) + (items.size() == 1 ? ",)" : ")");
}

}  // namespace insitu::relax
