#include "runtime/named_call.h"

#include <algorithm>
#include <utility>

namespace insitu {
namespace {

/// Whether every carried input is a mutated one, whose argument the code can write where it is.
/// Fails if another argument would see those writes, since the code was compiled for one that
/// can't.
bool mutates_in_place(const Program& program, std::span<const Argument> arguments) {
  std::vector<std::span<const std::byte>> footprints;
  footprints.reserve(arguments.size());
  for (const Argument& argument : arguments) footprints.push_back(argument.footprint());
  // A bound on a size pads the layout that the code expects.
  const auto is_bounded = [&](const Program::Dimension& dimension) {
    return dimension.size >= 0 && program.sizes[dimension.size].at_most >= 0;
  };
  bool in_place = true;
  for (const Program::Carry& carry : program.carries) {
    const Program::Port& input = program.signature.inputs[carry.input];
    const auto given = std::ranges::find(arguments, input.name, &Argument::name);
    if (!input.donated || given == arguments.end()) {
      in_place = false;
      continue;
    }
    const auto meets = [own = given->footprint()](auto other) { return overlap(own, other); };
    if (std::ranges::count_if(footprints, meets) > 1)
      fail(ErrorCode::InvalidArgument,
           "the model mutates input '{}', which overlaps another; pass a copy", input.name);
    in_place = in_place && given->writable && given->is_native() &&
               std::ranges::none_of(input.shape, is_bounded);
  }
  return in_place;
}

}  // namespace

NamedCall::NamedCall(const std::shared_ptr<const Executable>& executable,
                     std::span<const Argument> arguments, std::vector<Tensor>& outputs,
                     const CallOptions& options)
    : arguments_(arguments), outputs_(outputs) {
  const Program& program = executable->program();
  const std::vector<Program::Port>& inputs = program.signature.inputs;
  if (options.state == nullptr && !program.carries.empty() &&
      (!mutates_in_place(program, arguments) || options.keeps_arguments)) {
    const std::vector<Argument> ordered = in_order(inputs, arguments);
    passing_ = std::make_unique<PassingState>(executable, options);
    for (const Program::Carry& carry : program.carries)
      passing_->state.assign(ordered[carry.input]);
  }
  if (options.profile != nullptr) options.profile->resize(program.steps.size());
  Call& call = call_.emplace(*executable, passing_ ? passing_->options : options);
  for (size_t i = 0; i < arguments.size(); ++i) {
    const bool in_place = i < inputs.size() && inputs[i].name == arguments[i].name;
    const size_t input = in_place ? i : find_port(inputs, arguments[i].name, "input");
    if (!passing_ || inputs[input].carry < 0) call.bind(input, arguments[i]);
  }
  call.prepare();

  outputs.resize(program.signature.outputs.size());
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (!call.wants_buffer(i)) continue;
    const std::span<const int64_t> shape = call.output_shape(i);
    Tensor& output = outputs[i];
    if (output.data == nullptr || !std::ranges::equal(shape, output.shape))
      output = executable->allocate_output(i, {shape.begin(), shape.end()});
    call.set_output(i, output.data);
  }
}

void NamedCall::finish() {
  for (size_t i = 0; i < outputs_.size(); ++i) {
    if (call_->allocated(i)) outputs_[i] = call_->take_output(i);
  }
  if (passing_) pass_state_back();
}

void NamedCall::pass_state_back() {
  call_.reset();  // It has a claim on the state.
  const Program& program = passing_->state.program();
  for (const Program::Carry& carry : program.carries) {
    const Program::Port& input = program.signature.inputs[carry.input];
    Tensor& output = outputs_[carry.output] = passing_->state.read(input.name);
    const Argument& given = *std::ranges::find(arguments_, input.name, &Argument::name);
    if (!input.donated || !given.writable || given.swapped) continue;
    Tensor mutated = Tensor::over(given.dtype, output.shape, given.data);
    if (!given.strides.empty()) mutated.strides.assign(given.strides.begin(), given.strides.end());
    copy_elements(std::exchange(output, {}), mutated);
  }
}

void call(const std::shared_ptr<const Executable>& executable, std::span<const Argument> arguments,
          std::vector<Tensor>& outputs, const CallOptions& options) {
  NamedCall named(executable, arguments, outputs, options);
  named.call().run();
  named.finish();
}

}  // namespace insitu
