#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <unordered_map>

#include "kernel/kernel.h"

namespace insitu {
namespace {

std::string spell_constant(const ScalarNode& node) {
  if (node.dtype == DType::Bool) return node.bits != 0 ? "true" : "false";
  std::string value = std::to_string(node.bits);
  if (is_signed_integer(node.dtype)) {
    int64_t unused = 64 - 8 * size_of(node.dtype);
    value = std::to_string(static_cast<int64_t>(node.bits << unused) >> unused);
  } else if (is_float(node.dtype)) {
    double number = decode_float(node.bits, node.dtype);
    value = node.dtype == DType::F64 ? fmt::format("{}", number)
                                     : fmt::format("{}", static_cast<float>(number));
  }
  return fmt::format("{}({})", to_string(node.dtype), value);
}

std::string spell_source(Source source) {
  if (source.kind == Source::Kind::Result) return "out";
  return fmt::format("{}{}", source.kind == Source::Kind::Local ? "local" : "in", source.number);
}

class KernelPrinter {
 public:
  std::string print(const Kernel& kernel) {
    std::string text = "kernel(";
    for (size_t i = 0; i < kernel.operands.size(); ++i) {
      text += fmt::format("{}in{}: {}", i > 0 ? ", " : "", i, to_string(kernel.operands[i]));
    }
    text += fmt::format(") -> {}", to_string(kernel.result));
    if (kernel.scratch_budget) text += fmt::format(", in {} bytes", *kernel.scratch_budget);
    text += '\n';
    for (size_t i = 0; i < kernel.locals.size(); ++i) {
      const Stage& stage = kernel.locals[i];
      text += piece(Source::local(i), {stage.axes, stage.axes, stage.body});
    }
    for (const Piece& each : kernel.pieces) text += piece(Source::result(), each);
    return text;
  }

 private:
  std::string piece(Source destination, const Piece& piece) {
    axis_numbers_.clear();
    uses_.clear();
    names_.clear();
    std::string text = "  for " + ranges(piece.axes, piece.sequential);
    for (const LookupAxis& found : piece.lookups) {
      text += ", " + ranges({found.axis});
      text += " at " + expression(found.position);
    }
    text += ": " + spell_source(destination) + subscript(piece.write);
    return text + " = " + expression(piece.body) + "\n";
  }

  std::string index(const Index& a) {
    return to_string(a, [&](const AtomNode& axis) {
      return fmt::format("%{}", axis_numbers_.emplace(axis.id, axis_numbers_.size()).first->second);
    });
  }

  std::string ranges(const Indices& axes, const std::vector<size_t>& sequential = {}) {
    std::string text;
    for (size_t i = 0; i < axes.size(); ++i) {
      bool ordered = std::find(sequential.begin(), sequential.end(), i) != sequential.end();
      text += fmt::format("{}{} < {}{}", i > 0 ? ", " : "", index(axes[i]),
                          to_string(axes[i].extent()), ordered ? " in order" : "");
    }
    return axes.empty() ? "once" : text;
  }

  std::string subscript(const Indices& indices) {
    std::string text;
    for (const Index& each : indices) text += (text.empty() ? "" : ", ") + index(each);
    return "[" + text + "]";
  }

  std::string expression(const Scalar& root) {
    visit(root, [&](const Scalar& node) {
      for (const Scalar& arg : node->args) ++uses_[arg.get()];
    });
    return shared(root);
  }

  /// A node with several uses is named where it first stands, which keeps the text linear.
  std::string shared(const Scalar& node) {
    if (node->args.empty() || uses_[node.get()] < 2) return spell(*node);
    auto [entry, first] = names_.emplace(node.get(), names_.size());
    std::string name = fmt::format("t{}", entry->second);
    return first ? fmt::format("({} := {})", name, spell(*node)) : name;
  }

  std::string spell(const ScalarNode& node) {
    std::string name = node.is_fallback ? "with_fallback" : to_string(node.op);
    switch (node.op) {
      case ScalarOp::Constant:
        return spell_constant(node);
      case ScalarOp::IndexValue:
        return "index(" + index(node.indices[0]) + ")";
      case ScalarOp::Load:
        return spell_source(node.source) + subscript(node.indices);
      case ScalarOp::LoadBytes:
        return fmt::format("{}.{}_at_byte{}", spell_source(node.source), to_string(node.dtype),
                           subscript(node.indices));
      case ScalarOp::Reduce:
        name = fmt::format("reduce_{}[{}]", to_string(node.reducer), ranges(node.indices));
        break;
      case ScalarOp::Lookup:
        name += "[" + ranges(node.indices) + "]";
        break;
      case ScalarOp::Cast:
      case ScalarOp::Bitcast:
        name += fmt::format("<{}>", to_string(node.dtype));
        break;
      default:
        break;
    }
    std::string args;
    for (const Scalar& arg : node.args) args += (args.empty() ? "" : ", ") + shared(arg);
    return name + "(" + args + ")";
  }

  std::map<int64_t, size_t> axis_numbers_;
  std::unordered_map<const ScalarNode*, int> uses_;
  std::unordered_map<const ScalarNode*, size_t> names_;
};

}  // namespace

std::string to_string(const TensorType& type) {
  return std::string(to_string(type.dtype)) + to_string(type.shape);
}

std::string to_string(const Kernel& kernel) { return KernelPrinter().print(kernel); }

}  // namespace insitu
