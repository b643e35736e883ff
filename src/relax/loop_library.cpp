#include "relax/loop_library.h"

#include <algorithm>
#include <cctype>
#include <utility>

#include "relax/expression_parser.h"
#include "relax/printer.h"

namespace insitu::relax {

NamePool::NamePool()
    : taken_{"R",        "T",    "I",    "cls",   "Module", "TypeVar",
             "metadata", "None", "True", "False", "float",  "range"} {}

std::string NamePool::fresh(std::string_view wish) {
  std::string stem;
  for (const char c : wish) stem += std::isalnum(static_cast<unsigned char>(c)) != 0 ? c : '_';
  // Python renames what starts with two underscores in a class.
  if (!is_identifier(stem) || is_reserved_word(stem) || stem.starts_with("__")) stem = "v" + stem;
  std::string name = stem;
  while (!taken_.insert(name).second) name = fmt::format("{}{}", stem, ++suffixes_[stem]);
  return name;
}

Expr verbatim(std::string text) { return {Expr::Kind::Name, {}, std::move(text)}; }

Statement verbatim_statement(std::string text) { return {.value = verbatim(std::move(text))}; }

std::string Spelling::size(const Index& index) const {
  return spell_index(
      index, [&](const Index& symbol) { return sizes.at(symbol.name()); },
      [](int64_t number) { return std::to_string(number); });
}

std::string Spelling::type(const TensorType& type, bool in_signature) const {
  std::vector<std::string> shape;
  for (const Index& dimension : type.shape) {
    shape.push_back(in_signature && !dimension.is_constant() ? relax::quoted(size(dimension))
                                                             : size(dimension));
  }
  return fmt::format("R.Tensor({}, dtype=\"{}\")", tuple_text(shape),
                     insitu::to_string(type.dtype));
}

LoopLibrary::LoopLibrary(const Module& module) {
  for (const Function& function : module.functions) names_.reserve(function.name);
  for (const Statement& global : module.globals) names_.reserve(global.target.text);
}

std::string LoopLibrary::call(const Graph& graph, const KernelGroup& group,
                              const Spelling& spelling, std::string type) {
  const LoopFunction function = write_loops(graph, group);
  const std::optional<ValueId> destination = group.destination();
  std::string& name = by_definition_[function.definition];
  if (name.empty()) {
    const std::string& label = group.nodes.back()->label;
    // A plain "exp" or "tanh" would clash with the C library's when TVM links the module.
    const std::string stem = label.substr(label.rfind('.') + 1);
    name = names_.fresh((stem.starts_with("tir_") ? "" : "tir_") + stem +
                        (destination ? "_inplace" : ""));
    functions_.push_back(verbatim_statement("@T.prim_func(private=True, s_tir=True)\n    def " +
                                            name + function.definition));
    size_count_ = std::max(size_count_, function.size_count);
  }
  const ValueIds tensors = group.arguments();
  std::vector<std::string> arguments;
  for (const ValueId tensor : tensors) arguments.push_back(spelling.tensor(tensor));
  for (const Index& size : function.size_arguments) arguments.push_back(spelling.size(size));
  std::vector<std::string> types;
  for (const ValueId result : group.results) types.push_back(spelling.type(graph.type(result)));
  if (type.empty()) type = types.size() == 1 ? types[0] : "[" + comma_separated(types) + "]";
  if (!destination) {
    return fmt::format("R.call_tir({}.{}, {}, out_ty={})", spelling.module, name,
                       arguments.empty() ? "R.tuple()" : tuple_text(arguments), type);
  }
  return fmt::format("R.call_tir_inplace({}.{}, {}, inplace_indices=[{}], out_ty={})",
                     spelling.module, name, tuple_text(arguments),
                     std::find(tensors.begin(), tensors.end(), *destination) - tensors.begin(),
                     type);
}

void LoopLibrary::add_to(Module& module) const {
  for (size_t i = 0; i < size_count_; ++i) {
    const std::string name = size_variable(i);
    if (module.global(name) != nullptr) continue;
    module.globals.push_back(verbatim_statement(fmt::format("{0} = TypeVar(\"{0}\")", name)));
  }
  module.attributes.insert(module.attributes.end(), functions_.begin(), functions_.end());
}

}  // namespace insitu::relax
