#include <array>

#include "loops/ir.h"
#include "loops/lower.h"

namespace insitu {
namespace {

using loops::Op;

const char* op_name(Op op) {
  static constexpr std::array kNames = {
      "constant",   "parameter", "task",       "slot",       "lane_numbers", "splat",   "extract",
      "insert",     "slice",     "interleave", "offset",     "add",          "sub",     "mul",
      "mul_add",    "dot",       "div",        "rem",        "neg",          "min",     "max",
      "and",        "or",        "xor",        "shift_left", "shift_right",  "equal",   "less",
      "less_equal", "is_nan",    "any",        "select",     "convert",      "bitcast", "intrinsic",
      "load",       "store",     "prefetch",   "move",       "call_library", "call",    "for",
      "if",         "break",     "return"};
  static_assert(kNames.size() == static_cast<size_t>(Op::Return) + 1);
  return kNames.at(static_cast<size_t>(op));
}

std::string type_name(loops::Type type) {
  std::string name(type.pointer ? "pointer" : to_string(type.dtype));
  return type.lanes == 1 ? name : fmt::format("{}x{}", name, type.lanes);
}

std::string operand_name(const loops::Function& function, int32_t id) {
  const loops::Instruction& source = function.instructions[id];
  if (source.op != Op::Constant) return fmt::format("%{}", id);
  if (!is_float(source.type.dtype)) return std::to_string(source.number);
  return fmt::format("{:#.9g}", decode_float(source.number, source.type.dtype));
}

void print_block(const loops::Function& function, const loops::Block& block,
                 const std::string& indent, std::string& text) {
  for (int32_t id : block) {
    const loops::Instruction& each = function.instructions[id];
    if (each.op == Op::Constant) continue;
    bool has_value = each.op <= Op::Load || each.op == Op::CallLibrary || each.op == Op::For ||
                     (each.op == Op::Call && each.type.pointer);
    text += indent + (has_value ? fmt::format("%{}: {} = ", id, type_name(each.type)) : "");
    text += each.name.empty() ? op_name(each.op) : each.name;
    for (size_t i = 0; i < each.args.size(); ++i) {
      text += (i == 0 ? " " : ", ") + operand_name(function, each.args[i]);
    }
    if (each.op <= Op::Slot || each.op == Op::Slice) text += fmt::format(" #{}", each.number);
    text += "\n";
    for (size_t i = 0; i < each.blocks.size(); ++i) {
      if (i == 1 && !each.blocks[i].empty()) text += indent + "else\n";
      print_block(function, each.blocks[i], indent + "  ", text);
    }
  }
}

}  // namespace

std::string to_string(const loops::Module& module) {
  std::string text;
  for (const auto* functions : {&module.tasks, &module.entries}) {
    for (const loops::Function& function : *functions) {
      text += fmt::format("{}function {}\n", text.empty() ? "" : "\n", function.name);
      print_block(function, function.body, "  ", text);
    }
  }
  return text;
}

}  // namespace insitu
