#include "runtime/program.h"

#include <algorithm>

#include "runtime/abi.h"
#include "support/arithmetic.h"
#include "support/suggest.h"

namespace insitu {

std::vector<const Program*> addresses_of(std::span<const Program> programs) {
  std::vector<const Program*> addresses;
  addresses.reserve(programs.size());
  for (const Program& program : programs) addresses.push_back(&program);
  return addresses;
}

bool grows(const Program& program, const Program::Carry& carry, size_t axis) {
  const Program::Dimension& before = program.signature.inputs[carry.input].shape[axis];
  const Program::Dimension& after = program.signature.outputs[carry.output].shape[axis];
  return before.size >= 0 && before.size != after.size;
}

int64_t padded_size(const Bytes& constant) {
  return round_up(std::ssize(constant.view), abi::kArenaAlignment);
}

size_t find_port(const std::vector<Program::Port>& ports, std::string_view name,
                 std::string_view kind) {
  for (size_t i = 0; i < ports.size(); ++i) {
    if (ports[i].name == name) return i;
  }
  const std::vector<std::string> names = names_of(ports);
  const std::string hint = did_you_mean(name, names);
  fail(ErrorCode::InvalidArgument, "the model has no {} named '{}'{}", kind, name,
       hint.empty() ? "; it has " + list_names(names) : hint);
}

std::vector<std::string> names_of(const std::vector<Program::Port>& ports) {
  std::vector<std::string> names;
  names.reserve(ports.size());
  for (const Program::Port& port : ports) names.push_back(port.name);
  return names;
}

std::string type_text(const Program::Port& port) {
  std::string text;
  for (const Program::Dimension& dimension : port.shape) {
    if (!text.empty()) text += ", ";
    text += dimension.extent >= 0 ? std::to_string(dimension.extent) : dimension.text;
  }
  return fmt::format("{}[{}]", to_string(port.dtype), text);
}

std::string type_text(DType dtype, std::span<const int64_t> shape) {
  std::string text;
  for (const int64_t extent : shape) text += (text.empty() ? "" : ", ") + std::to_string(extent);
  return fmt::format("{}[{}]", to_string(dtype), text);
}

}  // namespace insitu
