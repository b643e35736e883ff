#include "session/assumptions.h"

#include <algorithm>

namespace insitu {
namespace {

int64_t value_at(const std::map<std::string, int64_t>& sizes, const Index& x) {
  return evaluate(x, [&](const AtomNode& size) {
    const auto found = sizes.find(size.name);
    return found != sizes.end() ? found->second : 0;
  });
}

bool holds_at(const std::map<std::string, int64_t>& sizes, const Require& requirement) {
  const int64_t left = value_at(sizes, requirement.left);
  const int64_t right = value_at(sizes, requirement.right);
  return requirement.relation == Require::Relation::Equal ? left == right : left <= right;
}

std::string own_size_name(std::string_view input, size_t axis) {
  return fmt::format("{}_dim{}", input, axis);
}

}  // namespace

std::string variant_key(const ImportOptions& options) {
  std::string key;
  const auto add = [&](char kind, const std::string& name, std::string_view value) {
    key += fmt::format("{}{}:{}{}:{}", kind, name.size(), name, value.size(), value);
  };
  for (const auto& [name, extent] : options.dims) add('d', name, std::to_string(extent));
  for (const auto& [what, value] : options.assumed) add('a', what.bytes, std::to_string(value));
  for (const auto& [name, extent] : options.max_dims) add('m', name, std::to_string(extent));
  for (const auto& [name, sizes] : options.input_dims) {
    add('r', name, std::to_string(sizes.size()));
    for (const std::string& size : sizes) add('n', name, size);
  }
  for (const auto& [name, tensor] : options.known_inputs) {
    add('t', name, type_text(tensor.dtype, tensor.shape));
    const Tensor dense = tensor.is_dense() ? tensor : tensor.clone();
    add('v', name,
        {reinterpret_cast<const char*>(dense.data), static_cast<size_t>(dense.byte_count())});
  }
  return key;
}

std::optional<ImportOptions> with_inputs(ImportOptions options, const NeedsInputValues& needs,
                                         std::span<const Argument> arguments) {
  bool changed = false;
  for (const Argument& argument : arguments) {
    if (std::ranges::count(needs.inputs, argument.name) == 0) continue;
    if (needs.ranks_suffice) {
      std::vector<std::string> sizes(argument.shape.size());
      for (size_t axis = 0; axis < sizes.size(); ++axis)
        sizes[axis] = own_size_name(argument.name, axis);
      changed = options.input_dims.emplace(argument.name, sizes).second || changed;
    } else {
      changed = options.known_inputs.emplace(argument.name, argument.to_tensor()).second || changed;
    }
  }
  return changed ? std::optional(std::move(options)) : std::nullopt;
}

std::optional<ImportOptions> with_sizes_apart(ImportOptions options,
                                              const std::vector<Program::Port>& inputs,
                                              std::span<const Argument> arguments) {
  std::map<std::string, int64_t> first_extents;
  bool changed = false;
  for (const Program::Port& input : inputs) {
    const auto argument = std::ranges::find(arguments, input.name, &Argument::name);
    if (argument == arguments.end()) continue;
    check_argument(input, *argument);
    for (size_t axis = 0; axis < input.shape.size(); ++axis) {
      const std::string& name = input.shape[axis].text;
      const int64_t extent = argument->shape[axis];
      if (input.shape[axis].size < 0 ||
          first_extents.try_emplace(name, extent).first->second == extent) {
        continue;
      }
      // An empty name keeps the one that the model declares.
      std::vector<std::string>& names = options.input_dims[input.name];
      names.resize(input.shape.size());
      std::string own = own_size_name(input.name, axis);
      while (!first_extents.try_emplace(own, extent).second) own += '\'';
      changed = std::exchange(names[axis], own) != own || changed;
      if (options.max_dims.contains(name)) options.max_dims[own] = options.max_dims.at(name);
    }
  }
  return changed ? std::optional(std::move(options)) : std::nullopt;
}

Assumptions::Assumptions(const Graph& graph) : symbols_(graph.symbols) {
  for (const Carry& carry : graph.carried) {
    const Indices& next = graph.type(graph.body.results[carry.output]).shape;
    for (const Index& size : graph.type(graph.body.parameters[carry.input]).shape) {
      if (std::ranges::count(next, size) == 0) growing_.push_back(size);
    }
  }
  for_each_node(graph.body, [&](const Node& node) {
    const auto* requirement = std::get_if<Require>(&node.op);
    if (requirement == nullptr || !requirement->assumed) return;
    Indices sizes;
    collect_sizes(requirement->left, sizes);
    collect_sizes(requirement->right, sizes);
    assumptions_.push_back({*requirement, node.place, std::move(sizes)});
  });
}

const Assumptions::Assumption* Assumptions::find(const BrokenAssumption& broken) const {
  const Place& place = broken.place();
  for (const Assumption& each : assumptions_) {
    if (each.place.node != place.node || each.place.line != place.line ||
        !broken.message().starts_with(each.requirement.message)) {
      continue;
    }
    if (!holds_at(broken.sizes, each.requirement)) return &each;
  }
  return nullptr;
}

std::optional<BrokenAssumption> Assumptions::first_broken(
    const std::map<std::string, int64_t>& usual,
    const std::map<std::string, int64_t>& sizes) const {
  const auto is_given = [&](const Index& size) { return sizes.contains(size.name()); };
  for (const Assumption& each : assumptions_) {
    if (!std::ranges::all_of(each.sizes, is_given) || !holds_at(usual, each.requirement) ||
        holds_at(sizes, each.requirement)) {
      continue;
    }
    BrokenAssumption broken(each.requirement.message, each.place);
    broken.sizes = sizes;
    return broken;
  }
  return std::nullopt;
}

size_t Assumptions::position(const Index& size) const {
  return std::ranges::find(symbols_, size, &Symbol::size) - symbols_.begin();
}

// Sizes that data decides are numbered as they are met, so a change renumbers the later ones.
void Assumptions::forget_after(size_t last, ImportOptions& options) const {
  const auto is_later = [&](const Index& size) {
    return position(size) > last && symbols_[position(size)].origin != Symbol::Origin::Input;
  };
  for (const Assumption& each : assumptions_) {
    Indices sizes;
    collect_sizes(each.requirement.left, sizes);
    if (std::ranges::any_of(sizes, is_later))
      options.assumed.erase(identity_of(each.requirement.left));
  }
}

std::optional<ImportOptions> Assumptions::revise(ImportOptions options,
                                                 const BrokenAssumption& broken) const {
  const Assumption* assumption = find(broken);
  if (assumption == nullptr) return {};
  Indices sizes = assumption->sizes;
  std::ranges::sort(sizes, {}, [&](const Index& size) { return position(size); });
  std::erase_if(sizes, [&](const Index& size) {
    return symbols_[position(size)].origin == Symbol::Origin::Trip ||
           options.assumed.contains(identity_of(size)) || std::ranges::count(growing_, size) > 0;
  });
  if (sizes.empty()) return {};
  if (assumption->requirement.message == kOtherBranch) {
    const Index& condition = assumption->requirement.left;
    if (options.assumed.contains(identity_of(condition))) return {};
    forget_after(position(sizes.back()), options);
    options.assumed[identity_of(condition)] = value_at(broken.sizes, condition);
    return options;
  }
  const auto is_ordinary = [&](const Index& size) { return value_at(broken.sizes, size) > 1; };
  if (!std::ranges::all_of(sizes, is_ordinary)) std::erase_if(sizes, is_ordinary);
  forget_after(position(sizes[0]), options);
  for (const Index& size : sizes) {
    if (symbols_[position(size)].origin == Symbol::Origin::Input) {
      options.dims[size.name()] = value_at(broken.sizes, size);
    } else if (size == sizes[0]) {
      options.assumed[identity_of(size)] = value_at(broken.sizes, size);
    }
  }
  return options;
}

}  // namespace insitu
