#include "runtime/call.h"

#include <algorithm>
#include <chrono>
#include <cstring>
#include <utility>

#include "runtime/float_mode.h"
#include "runtime/frame.h"
#include "runtime/thread_pool.h"
#include "support/interruption.h"
#include "support/pages.h"
#include "support/text.h"

namespace insitu {
namespace {

void profiled(std::vector<StepProfile>* profile, int64_t step, int64_t tiles, const auto& work) {
  if (profile == nullptr || step < 0) return work();
  const auto start = std::chrono::steady_clock::now();
  work();
  const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
  (*profile)[step].seconds += taken.count();
  ++(*profile)[step].runs;
  (*profile)[step].launches += tiles > 1 ? 1 : 0;
}

}  // namespace

Call::Call(const Executable& executable, const CallOptions& options)
    : executable_(executable),
      program_(executable.program()),
      options_(options),
      state_(options.state),
      claim_(state_ != nullptr && options.follows == nullptr ? state_->claim() : nullptr),
      frame_(executable.take_frame()) {
  Frame& frame = *frame_;
  std::fill(frame.arguments.begin(), frame.arguments.end(), std::nullopt);
  std::fill(frame.outputs.begin(), frame.outputs.end(), nullptr);
  std::fill(frame.sizes.begin(), frame.sizes.end(), -1);
  context_ = {.inputs = frame.inputs.data(),
              .outputs = frame.outputs.data(),
              .constants = executable.constants_.data(),
              .sizes = frame.sizes.data(),
              .extents = frame.extents.data(),
              .threads = executable.threads(),
              .launch = launch,
              .allocate = allocate,
              .builtin = builtin,
              .observe = observe,
              .host = this};
}

Call::~Call() {
  if (claim_) state_->forget_provisional_shapes();
  frame_->copies.clear();
  for (std::shared_ptr<void>& slot : frame_->slots) slot.reset();
  if (uses_arena_) frame_->arena.finish_call(!program_.sizes.empty());
  executable_.return_frame(std::move(frame_));
}

void Call::bind(size_t input, const Argument& argument) {
  const Program::Port& port = program_.signature.inputs[input];
  if (frame_->arguments[input])
    fail(ErrorCode::InvalidArgument, "input '{}' is given twice", port.name);
  check_argument(port, argument);
  for (size_t axis = 0; axis < port.shape.size(); ++axis) {
    if (port.shape[axis].size < 0) continue;
    check_bound(program_, port, axis, argument.shape[axis]);
    bind_dimension(port.shape[axis].size, argument.shape[axis], static_cast<int64_t>(input));
  }
  frame_->arguments[input] = argument;
}

void Call::bind_size(size_t size, int64_t value) {
  const Program::Size& symbol = program_.sizes[size];
  if (value < 0 || (symbol.at_most >= 0 && value > symbol.at_most)) {
    fail(ErrorCode::InvalidArgument, "{} is out of range for size '{}'", value, symbol.name);
  }
  bind_dimension(size, value, -1);
}

void Call::bind_dimension(size_t size, int64_t extent, int64_t input) {
  const int64_t bound = frame_->sizes[size];
  if (bound >= 0 && bound != extent) {
    const auto where = [&](int64_t binder) {
      return binder < 0 ? ""
                        : fmt::format(" in input '{}'", program_.signature.inputs[binder].name);
    };
    throw SizeConflict(fmt::format("size '{}' is {}{}, but {}{}", program_.sizes[size].name, bound,
                                   where(frame_->binders[size]), extent, where(input)));
  }
  frame_->sizes[size] = extent;
  frame_->binders[size] = input;
}

void Call::bind_state() {
  const Program& owner = state_->program();
  const auto same_input = [&](const Program::Carry& a, const Program::Carry& b) {
    return program_.signature.inputs[a.input].name == owner.signature.inputs[b.input].name;
  };
  if (&owner != &program_ && !std::equal(program_.carries.begin(), program_.carries.end(),
                                         owner.carries.begin(), owner.carries.end(), same_input)) {
    fail(ErrorCode::InvalidArgument, "the state belongs to a model that carries other tensors");
  }
  for (const bool settled : {true, false}) {
    for (size_t carry = 0; carry < program_.carries.size(); ++carry) {
      const State::Slot& slot = state_->slots_[carry];
      if (slot.open_form.has_value() == settled) continue;
      const auto input = static_cast<size_t>(program_.carries[carry].input);
      const std::string& name = program_.signature.inputs[input].name;
      if (frame_->arguments[input])
        fail(ErrorCode::InvalidArgument, "input '{}' is carried, so the state supplies it", name);
      if (!settled) state_->settle(carry, program_, frame_->sizes);
      bind(input, Argument::of(name, slot.tensor));
    }
  }
}

void Call::bind_state_after(const Call& earlier) {
  ensure(&earlier.program_ == &program_ && earlier.state_ == state_ && program_.extends_state,
         "a call follows one of its own program, which only extends their state");
  for (size_t i = 0; i < program_.carries.size(); ++i) {
    const Program::Carry& carry = program_.carries[i];
    Tensor& extended = frame_->copies.emplace_back(state_->slots_[i].tensor);
    for (size_t axis = 0; axis < extended.shape.size(); ++axis)
      extended.shape[axis] = carry.shape_after[axis].evaluate(earlier.sizes());
    bind(carry.input, Argument::of(program_.signature.inputs[carry.input].name, extended));
  }
}

void Call::prepare() {
  if (options_.follows != nullptr) {
    bind_state_after(*options_.follows);
  } else if (state_ != nullptr) {
    bind_state();
  }
  for (size_t input = 0; input < frame_->arguments.size(); ++input) {
    if (frame_->arguments[input]) continue;
    for (const Program::Dimension& dimension : program_.signature.inputs[input].shape) {
      if (dimension.size >= 0 && frame_->sizes[dimension.size] < 0) {
        fail_missing(program_.signature.inputs[input]);
      }
    }
  }
  for (int64_t& size : frame_->sizes) size = std::max<int64_t>(size, 0);
  for (const Program::Carry& carry : program_.carries) {
    const Program::Port& input = program_.signature.inputs[carry.input];
    for (size_t axis = 0; axis < input.shape.size(); ++axis) {
      check_bound(program_, input, axis, carry.shape_after[axis].evaluate(frame_->sizes));
    }
  }
  if (executable_.library_.prepare(&context_) != 0) throw_fault(true);
}

std::span<const int64_t> Call::sizes() const { return frame_->sizes; }

int64_t Call::workspace_bytes() const { return frame_->extents[0]; }

std::span<const int64_t> Call::output_shape(size_t output) const {
  const int64_t* extents = frame_->extents.data();
  return {extents + executable_.extent_starts_[output],
          extents + executable_.extent_starts_[output + 1]};
}

bool Call::wants_buffer(size_t output) const {
  const std::span<const int64_t> shape = output_shape(output);
  return program_.signature.outputs[output].carry < 0 &&
         std::find(shape.begin(), shape.end(), -1) == shape.end();
}

void Call::set_output(size_t output, void* data) {
  frame_->outputs[output] = data;
  if (options_.poison) poison(data, std::ssize(output_bytes(output)));
}

std::span<const std::byte> Call::output_bytes(size_t output) const {
  if (frame_->outputs[output] == nullptr) return {};
  return Argument{.dtype = program_.signature.outputs[output].dtype,
                  .data = static_cast<std::byte*>(frame_->outputs[output]),
                  .shape = output_shape(output)}
      .footprint();
}

void Call::check_buffers_are_apart(std::span<const std::byte> workspace) const {
  const auto& [inputs, outputs] = program_.signature;
  for (size_t i = 0; i <= outputs.size(); ++i) {
    const std::span<const std::byte> written = i < outputs.size() ? output_bytes(i) : workspace;
    const auto refuse = [&](const char* kind, const std::string& name) {
      fail(ErrorCode::InvalidArgument, "{} overlaps {} '{}'",
           i < outputs.size() ? fmt::format("output '{}'", outputs[i].name) : "the workspace", kind,
           name);
    };
    for (size_t j = 0; j < inputs.size(); ++j) {
      const std::optional<Argument>& argument = frame_->arguments[j];
      if (argument && overlap(written, argument->footprint())) refuse("input", inputs[j].name);
    }
    for (size_t j = 0; j < i; ++j) {
      if (overlap(written, output_bytes(j))) refuse("output", outputs[j].name);
    }
  }
}

void* Call::address_of_input(size_t input) {
  const Program::Port& port = program_.signature.inputs[input];
  const std::optional<Argument>& argument = frame_->arguments[input];
  if (!argument) fail_missing(port);
  if (port.carry >= 0) {
    const Program::Carry& carry = program_.carries[port.carry];
    if (!state_ && port.donated) return frame_->outputs[carry.output] = argument->data;
    if (!state_)
      fail(ErrorCode::InvalidArgument, "input '{}' is carried, so the call needs a state",
           port.name);
    State::Slot& slot = state_->slots_[port.carry];
    State::lay_out(carry, slot, frame_->sizes);
    return frame_->outputs[carry.output] = slot.tensor.owner.get();
  }
  const auto overlaps = [&](const std::optional<Argument>& other) {
    return other && &other != &argument && overlap(other->footprint(), argument->footprint());
  };
  std::byte* data = argument->data;
  if (!argument->is_native() ||
      (port.donated && (!argument->writable || options_.keeps_arguments ||
                        std::ranges::any_of(frame_->arguments, overlaps)))) {
    data = frame_->copies.emplace_back(argument->to_tensor()).data;
  }
  if (port.known && std::memcmp(data, port.known_bytes.data(), port.known_bytes.size()) != 0) {
    fail(ErrorCode::NeedsVariant,
         "the model was compiled for other values of input '{}', which decide its structure; "
         "compile it for these, or make this call before you save it",
         port.name);
  }
  return data;
}

void Call::run(void* workspace) {
  throw_if_stopped();
  start(workspace != nullptr ? workspace : take_arena(workspace_bytes()));
  const ScopedFloatMode mode(FloatMode::standard(options_.flush_subnormals));
  const ScopedCaller caller;
  run_code();
  finish(context_);
}

void* Call::take_arena(int64_t bytes) {
  uses_arena_ = true;
  return frame_->arena.start_call(bytes);
}

const abi::Context& Call::start(void* workspace) {
  // A state's tensors may move, so they go last: until then the arguments still describe them.
  for (const bool carried : {false, true}) {
    for (size_t input = 0; input < frame_->inputs.size(); ++input) {
      if ((program_.signature.inputs[input].carry >= 0) != carried) continue;
      frame_->inputs[input] = address_of_input(input);
    }
  }
  context_.arena = workspace;
  poison(context_.arena, workspace_bytes());

  builtin_context_.threads = context_.threads;
  if ((program_.builtins & bit_of(Builtin::RandomState)) != 0) {
    builtin_context_.random =
        options_.random_state
            ? *options_.random_state
            : (options_.random != nullptr ? *options_.random : executable_.random()).next();
  }
  if (program_.sanitize) context_.sanitizer = &shadow_.emplace(executable_.value_names_);
  return context_;
}

void Call::finish(const abi::Context& context) {
  context_ = context;
  if (shadow_ && !shadow_->failure().empty()) throw InternalError(shadow_->failure());
  if (context_.fault != 0 || hook_failure_) throw_fault(false);
  if (options_.sizes != nullptr) *options_.sizes = frame_->sizes;
  if (state_ != nullptr) commit_state();
}

void Call::run_code() {
  // Generated code has no tables to unwind by, and nothing to release.
  if (setjmp(code_exit_) == 0) entry()(&context_);
}

void Call::throw_if_stopped() const {
  if (options_.terminate != nullptr && *options_.terminate)
    fail(ErrorCode::Terminated, "the call was told to terminate");
  allow_interruption();
}

void Call::leave_code_if_stopped() {
  // Kernels write a state in place, so it is whole only before the first and after the last.
  if (state_) return;
  try {
    return throw_if_stopped();
  } catch (...) {
    hook_failure_ = std::current_exception();
  }
  std::longjmp(code_exit_, 1);
}

void Call::commit_state() {
  for (size_t i = 0; i < program_.carries.size(); ++i) {
    const Program::Carry& carry = program_.carries[i];
    state_->slots_[i].open_form.reset();
    Tensor& tensor = state_->slots_[i].tensor;
    tensor.data =
        static_cast<std::byte*>(tensor.owner.get()) + carry.after.offset.evaluate(frame_->sizes);
    for (size_t axis = 0; axis < tensor.shape.size(); ++axis) {
      tensor.shape[axis] = carry.shape_after[axis].evaluate(frame_->sizes);
      tensor.strides[axis] = carry.after.strides[axis].evaluate(frame_->sizes);
    }
  }
}

bool Call::allocated(size_t output) const { return frame_->slots[output] != nullptr; }

Tensor Call::take_output(size_t output) {
  const std::span<const int64_t> shape = output_shape(output);
  std::shared_ptr<void>& slot = frame_->slots[output];
  void* data = slot.get();
  return Tensor::over(program_.signature.outputs[output].dtype, {shape.begin(), shape.end()}, data,
                      std::move(slot));
}

void Call::poison(void* data, int64_t bytes) const {
  if (options_.poison && bytes > 0) std::memset(data, 0xff, bytes);
}

void Call::throw_fault(bool preparing) const {
  if (hook_failure_) std::rethrow_exception(hook_failure_);
  ensure(context_.fault > 0 && context_.fault <= std::ssize(program_.faults),
         "each fault has a message");
  const Program::Fault& fault = program_.faults[context_.fault - 1];
  std::string text = fault.text;
  replace_all(text, "{0}", std::to_string(context_.fault_left));
  replace_all(text, "{1}", std::to_string(context_.fault_right));
  if (!fault.assumed) throw Error(text, fault.place, fault.code);
  BrokenAssumption broken(text, fault.place);
  for (size_t i = 0; i < program_.sizes.size(); ++i)
    broken.sizes[program_.sizes[i].name] = frame_->sizes[i];
  for (const int64_t size : fault.sizes) broken.tested.push_back(program_.sizes[size].name);
  broken.has_run = !preparing;
  if (broken.has_run) broken.random = builtin_context_.random;
  for (size_t i = 0; broken.has_run && i < frame_->inputs.size(); ++i) {
    const std::optional<Argument>& argument = frame_->arguments[i];
    if (program_.signature.inputs[i].donated && argument && argument->data == frame_->inputs[i])
      broken.overwrote_input = true;
  }
  throw BrokenAssumption(broken);
}

void Call::launch(abi::Context* context, abi::Task task, const int64_t* arguments, int64_t tiles,
                  int64_t step) {
  Call& self = *static_cast<Call*>(context->host);
  self.leave_code_if_stopped();
  profiled(self.options_.profile, step, tiles, [&] { run_tiles(context, task, arguments, tiles); });
}

void* Call::allocate(abi::Context* context, int64_t slot, int64_t bytes) {
  Call& self = *static_cast<Call*>(context->host);
  try {
    std::shared_ptr<void>& held = self.frame_->slots.at(slot);
    held.reset();
    held = allocate_bytes(bytes);
    self.poison(held.get(), bytes);
    return held.get();
  } catch (...) {
    self.hook_failure_ = std::current_exception();
    context->fault = -1;
    return nullptr;
  }
}

void Call::builtin(abi::Context* context, int64_t builtin, const int64_t* parameters,
                   void* const* tensors) {
  Call& self = *static_cast<Call*>(context->host);
  self.leave_code_if_stopped();
  profiled(self.options_.profile, (builtin >> abi::kBuiltinBits) - 1, 1,
           [&] { self.run_builtin(builtin, parameters, tensors); });
}

void Call::run_builtin(int64_t builtin, const int64_t* parameters, void* const* tensors) {
  insitu::run_builtin(static_cast<Builtin>(builtin % (1 << abi::kBuiltinBits)), parameters, tensors,
                      builtin_context_);
}

void Call::observe(abi::Context* context, int64_t value, void* address, const int64_t* layout) {
  Call& self = *static_cast<Call*>(context->host);
  if (!self.options_.observer) return;
  try {
    const Program::Value& seen = self.program_.values.at(value);
    const int64_t* strides = layout + seen.rank;
    self.options_.observer(seen.name, {seen.dtype,
                                       {layout, strides},
                                       {strides, strides + seen.rank},
                                       static_cast<std::byte*>(address)});
  } catch (...) {
    self.hook_failure_ = std::current_exception();
    context->fault = -1;
  }
}

}  // namespace insitu
