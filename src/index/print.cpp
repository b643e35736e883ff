#include <fmt/core.h>

#include "index/index.h"

namespace insitu {
namespace {

using AxisNamer = std::function<std::string(const AtomNode&)>;

std::string spell_operand(const Index& a, const AxisNamer& name_axis) {
  bool simple = a.is_constant() || a.is_axis() || a.is_size();
  return simple ? to_string(a, name_axis) : "(" + to_string(a, name_axis) + ")";
}

std::string spell_atom(const AtomNode& atom, bool alone, const AxisNamer& name_axis) {
  if (atom.kind == AtomKind::Size) return atom.name;
  if (atom.kind == AtomKind::Axis) return name_axis ? name_axis(atom) : fmt::format("i{}", atom.id);
  if (atom.kind == AtomKind::Min || atom.kind == AtomKind::Max) {
    std::string left = to_string(atom.left, name_axis);
    return fmt::format("{}({}, {})", atom.kind == AtomKind::Min ? "min" : "max", left,
                       to_string(atom.right, name_axis));
  }
  std::string text = spell_operand(atom.left, name_axis);
  text += atom.kind == AtomKind::Mod ? " % " : " // ";
  text += spell_operand(atom.right, name_axis);
  return alone ? text : "(" + text + ")";
}

uint64_t magnitude(int64_t value) {
  return value < 0 ? 0 - static_cast<uint64_t>(value) : static_cast<uint64_t>(value);
}

}  // namespace

std::string to_string(const Index& a, const AxisNamer& name_axis) {
  if (a.is_constant()) return std::to_string(a.constant_term());
  std::string text;
  for (const Term& term : a.terms()) {
    if (!text.empty()) text += term.coefficient < 0 ? " - " : " + ";
    if (text.empty() && term.coefficient < 0) text = "-";
    if (magnitude(term.coefficient) != 1) text += fmt::format("{} * ", magnitude(term.coefficient));
    for (size_t i = 0; i < term.atoms.size(); ++i) {
      if (i > 0) text += " * ";
      text += spell_atom(*term.atoms[i], a.as_atom() != nullptr, name_axis);
    }
  }
  if (int64_t constant = a.constant_term(); constant != 0) {
    text += fmt::format(" {} {}", constant < 0 ? '-' : '+', magnitude(constant));
  }
  return text;
}

std::string to_string(const Indices& list) {
  std::string text;
  for (const Index& item : list) text += (text.empty() ? "" : ", ") + to_string(item);
  return "[" + text + "]";
}

}  // namespace insitu
