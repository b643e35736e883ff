#include "cli/inputs.h"

#include <unistd.h>

#include <algorithm>

#include "cli/elements.h"
#include "cli/terminal.h"
#include "support/suggest.h"

namespace insitu::cli {
namespace {

auto find_named(NamedTensors& tensors, const std::string& name) {
  return std::find_if(tensors.begin(), tensors.end(),
                      [&](const auto& entry) { return entry.first == name; });
}

/// Either half of NAME=FILE may hold "=", so this is the first that has a file after it.
size_t equals_before_file(const std::string& given) {
  for (size_t at = 0; (at = given.find('=', at + 1)) != std::string::npos;) {
    if (access(given.c_str() + at + 1, F_OK) == 0) return at;
  }
  return given.find('=', 1);
}

/// The value of each symbolic size of the inputs, where the user has chosen one.
std::map<std::string, int64_t> chosen_sizes(NamedTensors& given, const Session& model,
                                            const Request& request) {
  std::map<std::string, int64_t> sizes = request.at;
  sizes.insert(request.options.import.dims.begin(), request.options.import.dims.end());
  std::vector<std::string> names;
  for (const Program::Port& input : model.signature().inputs) {
    const auto found = find_named(given, input.name);
    for (size_t axis = 0; axis < input.shape.size(); ++axis) {
      if (input.shape[axis].extent >= 0) continue;
      names.push_back(input.shape[axis].text);
      if (found != given.end() && axis < found->second.shape.size()) {
        sizes.emplace(names.back(), found->second.shape[axis]);
      }
    }
  }
  for (const auto& [name, extent] : request.at) {
    if (std::count(names.begin(), names.end(), name) > 0) continue;
    if (request.options.import.dims.contains(name)) continue;
    fail("the model has no symbolic size named '{}'{}", name, did_you_mean(name, names));
  }
  return sizes;
}

bool is_attention_mask(const Program::Port& input) {
  return input.name.ends_with("attention_mask") && input.shape.size() == 2;
}

/// A step adds one position to its caches, unless the user says otherwise, and the mask covers it.
void choose_step_sizes(const Program& program, std::map<std::string, int64_t>& sizes) {
  if (program.carries.empty()) return;
  const Program::Carry& carry = program.carries[0];
  const std::vector<Program::Dimension>& shape = program.signature.inputs[carry.input].shape;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (!grows(program, carry, axis)) continue;
    const Program::Size& past = program.sizes[shape[axis].size];
    if (sizes.try_emplace(past.name, std::min(past.typical, past.at_most / 2)).second) {
      print_note(fmt::format("the state has {0}={1}; --at {0}=N chooses another size", past.name,
                             sizes[past.name]));
    }
    std::vector<int64_t> values;
    values.reserve(program.sizes.size());
    for (const Program::Size& size : program.sizes)
      values.push_back(sizes.contains(size.name) ? sizes[size.name] : 1);
    const int64_t length = carry.shape_after[axis].evaluate(values);
    for (size_t i = 0; i < values.size(); ++i) {
      std::vector<int64_t> larger = values;
      ++larger[i];
      if (carry.shape_after[axis].evaluate(larger) != length)
        sizes.try_emplace(program.sizes[i].name, 1);
    }
    for (const Program::Port& input : program.signature.inputs) {
      if (is_attention_mask(input) && !input.name.starts_with("encoder"))
        sizes.try_emplace(input.shape[1].text, length);
    }
  }
}

Tensor tensor_to_make_up(const Program::Port& input, std::vector<int64_t> shape, bool is_step,
                         std::mt19937_64& generator) {
  if (input.known) {
    Tensor known = Tensor::allocate(input.dtype, std::move(shape));
    std::ranges::copy(input.known_bytes, reinterpret_cast<char*>(known.data));
    return known;
  }
  if (!is_step || !is_attention_mask(input))
    return random_tensor(input.dtype, std::move(shape), generator);
  Tensor ones = Tensor::allocate(DType::U8, std::move(shape));
  std::fill_n(ones.data, ones.byte_count(), std::byte{1});
  return convert(ones, input.dtype).value_or(ones);
}

std::vector<int64_t> shape_to_make_up(const Program::Port& input, const Session& model,
                                      std::map<std::string, int64_t>& sizes) {
  std::vector<int64_t> shape;
  for (const Program::Dimension& dimension : input.shape) {
    if (dimension.extent < 0 && !sizes.contains(dimension.text)) {
      const int64_t extent =
          dimension.size < 0 ? 1 : model.executable()->program().sizes[dimension.size].typical;
      print_note(fmt::format("random inputs have {0}={1}; --at {0}=N chooses another size",
                             dimension.text, extent));
      sizes[dimension.text] = extent;
    }
    shape.push_back(dimension.extent < 0 ? sizes[dimension.text] : dimension.extent);
  }
  return shape;
}

}  // namespace

NamedTensors read_input_files(const Request& request) {
  NamedTensors given;
  const auto add = [&](const std::string& name, Tensor tensor) {
    std::erase_if(given, [&](const auto& entry) { return entry.first == name; });
    given.emplace_back(name, std::move(tensor));
  };
  for (const std::string& path : request.input_archives) {
    for (auto& [name, tensor] : parse_npz(InputFile(path).read().view, path))
      add(name, std::move(tensor));
  }
  for (const std::string& pair : request.input_files) {
    const size_t equals = equals_before_file(pair);
    const std::string path = pair.substr(equals + 1);
    add(pair.substr(0, equals), parse_npy(InputFile(path).read().view, path));
  }
  return given;
}

void convert_inputs(NamedTensors& given, const std::vector<Program::Port>& inputs) {
  for (const Program::Port& input : inputs) {
    const auto found = find_named(given, input.name);
    if (found == given.end() || found->second.dtype == input.dtype) continue;
    const std::string_view from = to_string(found->second.dtype);
    std::optional<Tensor> converted = convert(found->second, input.dtype);
    if (!converted) {
      fail("input '{}' is {}, but the model takes {}, which its values do not fit", input.name,
           from, to_string(input.dtype));
    }
    print_note(fmt::format("converted input '{}' from {} to {}", input.name, from,
                           to_string(input.dtype)));
    found->second = std::move(*converted);
  }
}

void keep_only_inputs(NamedTensors& given, const std::vector<Program::Port>& inputs) {
  const std::vector<std::string> names = names_of(inputs);
  const bool all_given = std::all_of(names.begin(), names.end(), [&](const std::string& name) {
    return find_named(given, name) != given.end();
  });
  std::erase_if(given, [&](const auto& each) {
    // An archive may hold more than inputs, unless an extra name could be a misspelt one.
    if (!all_given) find_port(inputs, each.first, "input");
    if (std::count(names.begin(), names.end(), each.first) > 0) return false;
    print_note(fmt::format("ignored '{}', which is no input of the model", each.first));
    return true;
  });
}

NamedTensors complete_inputs(NamedTensors given, const Session& model, const Request& request) {
  const std::vector<Program::Port>& inputs = model.signature().inputs;
  keep_only_inputs(given, inputs);
  convert_inputs(given, inputs);

  std::map<std::string, int64_t> sizes = chosen_sizes(given, model, request);
  const bool is_step = model.is_compiled() && !model.executable()->program().carries.empty();
  if (is_step && request.random_inputs) choose_step_sizes(model.executable()->program(), sizes);
  std::mt19937_64 generator(request.seed.value_or(0));
  NamedTensors complete;
  for (const Program::Port& input : inputs) {
    if (const auto found = find_named(given, input.name); found != given.end()) {
      complete.push_back(*found);
    } else if (request.random_inputs) {
      complete.emplace_back(
          input.name,
          tensor_to_make_up(input, shape_to_make_up(input, model, sizes), is_step, generator));
    } else {
      fail("input '{}' ({}) is missing; give it with --inputs, --input or --random-inputs",
           input.name, type_text(input));
    }
  }
  return complete;
}

std::vector<Argument> arguments_of(const NamedTensors& tensors) {
  std::vector<Argument> arguments;
  for (const auto& [name, tensor] : tensors) arguments.push_back(Argument::of(name, tensor));
  return arguments;
}

Caller::Caller(Session& model, NamedTensors inputs)
    : model_(model), inputs_(std::move(inputs)), arguments_(arguments_of(inputs_)) {
  for (size_t i = 0; i < inputs_.size(); ++i) {
    if (!model.signature().inputs[i].donated) continue;
    arguments_[i].writable = true;
    refills_.emplace_back(inputs_[i].second.clone(), inputs_[i].second);
  }
}

void Caller::keep_state() {
  if (!model_.is_compiled() || model_.executable()->program().carries.empty()) return;
  State& state = state_.emplace(model_.executable());
  const std::vector<Program::Port>& inputs = model_.signature().inputs;
  const auto is_carried = [&](const Argument& argument) {
    return inputs[find_port(inputs, argument.name, "input")].carry >= 0;
  };
  std::ranges::copy_if(arguments_, std::back_inserter(carried_), is_carried);
  for (const Argument& argument : carried_) state.assign(argument);
  std::erase_if(arguments_, is_carried);
  state_length_ = state.length();
}

double Caller::call(CallOptions options) {
  if (state_) {
    if (state_->can_rewind_to(state_length_)) {
      state_->rewind(state_length_);
    } else if (state_->length() != state_length_) {
      state_->restore(carried_);
    }
    options.state = &*state_;
  }
  for (const auto& [from, to] : refills_) copy_elements(from, to);
  const Stopwatch watch;
  executable_ = model_.run(arguments_, outputs_, options);
  return watch.seconds();
}

NamedTensors Caller::results() const {
  NamedTensors named;
  const std::vector<Program::Port>& ports = executable_->program().signature.outputs;
  for (size_t i = 0; i < ports.size(); ++i) {
    if (!state_ || ports[i].carry < 0) named.emplace_back(ports[i].name, outputs_[i]);
  }
  return named;
}

}  // namespace insitu::cli
