#include "insitu/runtime.h"

#include <algorithm>
#include <atomic>
#include <list>
#include <utility>

#include "capi/dlpack.h"
#include "capi/errors.h"
#include "runtime/artifact.h"
#include "runtime/ragged_batch.h"
#include "runtime/random.h"
#include "runtime/variant_set.h"
#include "support/fork.h"

struct insitu_model {
  insitu::VariantSet variants;
  std::vector<insitu::ModelInterface::Property> metadata;
  std::vector<insitu_port> inputs;
  std::vector<insitu_port> outputs;
  std::list<std::vector<int64_t>> shapes;  ///< What the ports point to.
  std::list<std::vector<const char*>> dim_names;
  std::atomic<bool> flush_subnormals = false;

  const insitu::VariantSet::Variant& first() const { return variants.all()[0]; }
  insitu::CallOptions call_options(insitu::State* state) const {
    return {.state = state, .flush_subnormals = flush_subnormals, .random = &first()->random()};
  }
};

struct insitu_state : insitu::State {
  using State::State;
};

namespace insitu {
namespace {

[[gnu::constructor]] void set_up_library() { guard_forks(); }

insitu_port describe_port(const Program::Port& port, insitu_model& model) {
  std::vector<int64_t>& shape = model.shapes.emplace_back();
  std::vector<const char*>& names = model.dim_names.emplace_back();
  for (const Program::Dimension& dimension : port.shape) {
    shape.push_back(dimension.extent);
    names.push_back(dimension.text.c_str());
  }
  return {port.name.c_str(), to_dlpack(port.dtype), static_cast<int>(shape.size()), shape.data(),
          names.data(),      port.donated ? 1 : 0,  port.carry >= 0 ? 1 : 0};
}

void load_model(LoadedArtifact compiled, int threads, insitu_model** loaded) {
  std::unique_ptr<insitu_model> model(new insitu_model{
      VariantSet::load(std::move(compiled.variants), threads), compiled.interface.metadata});
  const auto& [inputs, outputs] = model->first()->program().signature;
  for (const Program::Port& port : inputs) model->inputs.push_back(describe_port(port, *model));
  for (const Program::Port& port : outputs) model->outputs.push_back(describe_port(port, *model));
  *loaded = model.release();
}

/// Binds the sizes of the first variant that the caller names.
void bind_named_sizes(Call& call, const Program& first, const insitu_size* given, size_t count) {
  const std::vector<Program::Size>& sizes = first.sizes;
  for (size_t i = 0; i < count; ++i) {
    const char* name = present(present(given, "sizes")[i].name, "sizes[i].name");
    const auto found = std::find_if(sizes.begin(), sizes.end(), [&](const Program::Size& size) {
      return size.from_input && size.name == name;
    });
    if (found == sizes.end())
      fail(ErrorCode::InvalidArgument, "the model has no symbolic size named '{}'", name);
    call.bind_size(found - sizes.begin(), given[i].value);
  }
  for (size_t i = 0; i < sizes.size(); ++i) {
    if (sizes[i].from_input && call.sizes()[i] < 0)
      fail(ErrorCode::InvalidArgument, "size '{}' is missing", sizes[i].name);
  }
}

/// Gives a variant's inputs the shapes that the first's have at `sizes`, if they can take them.
bool bind_same_shapes(Call& call, const Program& variant, const Program& first,
                      std::span<const int64_t> sizes) {
  for (size_t i = 0; i < first.signature.inputs.size(); ++i) {
    const std::vector<Program::Dimension>& given = first.signature.inputs[i].shape;
    const std::vector<Program::Dimension>& own = variant.signature.inputs[i].shape;
    if (given.size() != own.size()) return false;
    for (size_t axis = 0; axis < own.size(); ++axis) {
      const int64_t extent = given[axis].size < 0 ? given[axis].extent : sizes[given[axis].size];
      if (own[axis].size >= 0) {
        call.bind_size(own[axis].size, extent);
      } else if (own[axis].extent != extent) {
        return false;
      }
    }
  }
  return true;
}

/// Gives `use` a prepared call of each variant that may serve these sizes, the likeliest first.
template <typename Use>
insitu_status at_sizes(const insitu_model* model, const insitu_size* given, size_t count,
                       const Use& use) {
  return reporting_errors([&] {
    const Executable& first = *present(model, "model")->first();
    const CallOptions plain;
    Call named(first, plain);
    bind_named_sizes(named, first.program(), given, count);
    bool is_served = false;
    for (const VariantSet::Variant& variant : model->variants.by_preference()) {
      std::optional<Call> own;
      Call& call = variant.get() == &first ? named : own.emplace(*variant, plain);
      try {
        if (own && !bind_same_shapes(call, variant->program(), first.program(), named.sizes()))
          continue;
        call.prepare();
      } catch (const BrokenAssumption&) {
        continue;
      } catch (const SizeConflict&) {
        continue;
      }
      use(call);
      is_served = true;
    }
    // The first says why.
    try {
      if (!is_served) named.prepare();
    } catch (const BrokenAssumption& broken) {
      refuse_for_want_of_variant(broken, first.program(), first.program());
    }
  });
}

void set_caller_output(Call& call, size_t index, const Program::Port& port, const Argument& given) {
  if (!call.wants_buffer(index)) {
    fail(ErrorCode::InvalidArgument,
         "the shape of output '{}' depends on data; use insitu_model_run_allocating", port.name);
  }
  const std::span<const int64_t> shape = call.output_shape(index);
  if (given.dtype != port.dtype ||
      !std::equal(shape.begin(), shape.end(), given.shape.begin(), given.shape.end())) {
    fail(ErrorCode::InvalidArgument, "output '{}' is {}, but its buffer is {}", port.name,
         type_text(port.dtype, shape), type_text(given.dtype, given.shape));
  }
  if (!given.is_native())
    fail(ErrorCode::InvalidArgument, "the buffer of output '{}' is not row-major and aligned",
         port.name);
  call.set_output(index, given.data);
}

void run_variant(const Executable& executable, const DLTensor* inputs, const DLTensor* outputs,
                 std::span<std::byte> workspace, const CallOptions& options) {
  const Program::Signature& signature = executable.program().signature;
  if (options.state == nullptr && !executable.program().carries.empty()) {
    fail(ErrorCode::InvalidArgument, "the model carries tensors, so the call needs a state");
  }
  DlpackReader reader;
  Call call(executable, options);
  for (size_t i = 0; i < signature.inputs.size(); ++i) {
    if (signature.inputs[i].carry >= 0) continue;
    call.bind(i, reader.read(present(inputs, "inputs")[i], signature.inputs[i].name));
  }
  call.prepare();
  for (size_t i = 0; i < signature.outputs.size(); ++i) {
    const Program::Port& port = signature.outputs[i];
    if (port.carry >= 0) continue;
    set_caller_output(call, i, port, reader.read(present(outputs, "outputs")[i], port.name));
  }
  if (workspace.data() != nullptr) {
    if (std::ssize(workspace) < call.workspace_bytes()) {
      fail(ErrorCode::InvalidArgument, "the workspace has {} bytes, but this call needs {}",
           workspace.size(), call.workspace_bytes());
    }
    if (reinterpret_cast<uintptr_t>(workspace.data()) % INSITU_WORKSPACE_ALIGNMENT != 0) {
      fail(ErrorCode::InvalidArgument, "the workspace is not aligned to 64 bytes");
    }
  }
  call.check_buffers_are_apart(workspace.first(workspace.empty() ? 0 : call.workspace_bytes()));
  call.run(workspace.data());
}

void require_listed_outputs(const insitu_model& model, const Executable& variant) {
  if (variant.program().signature.outputs.size() != model.outputs.size())
    fail(ErrorCode::InvalidArgument,
         "this call gives another count of outputs than the model lists");
}

void run_in_caller_memory(const insitu_model& model, const DLTensor* inputs,
                          const DLTensor* outputs, std::span<std::byte> workspace, State* state) {
  CallOptions options = model.call_options(state);
  const auto fits = [&](const Program& variant) {
    DlpackReader reader;
    for (size_t i = 0; i < model.inputs.size(); ++i) {
      const Program::Port& port = variant.signature.inputs[i];
      if (port.carry < 0 && !fits_input(port, reader.read(present(inputs, "inputs")[i], port.name)))
        return false;
    }
    return true;
  };
  const auto attempt = [&](const VariantSet::Variant& variant) {
    require_listed_outputs(model, *variant);
    run_variant(*variant, inputs, outputs, workspace, options);
  };
  model.variants.serve(options, fits, attempt);
}

std::vector<Argument> read_arguments(const insitu_model& model, const DLTensor* inputs,
                                     const State* state, DlpackReader& reader) {
  std::vector<Argument> arguments;
  for (size_t i = 0; i < model.inputs.size(); ++i) {
    if (state != nullptr && model.inputs[i].carried != 0) continue;
    arguments.push_back(reader.read(present(inputs, "inputs")[i],
                                    model.first()->program().signature.inputs[i].name));
  }
  return arguments;
}

void hand_over(std::vector<Tensor>& results, DLManagedTensor** outputs) {
  for (size_t i = 0; i < results.size(); ++i) {
    if (results[i].data != nullptr) outputs[i] = to_dlpack(std::move(results[i]));
  }
}

void run_allocating(const insitu_model& model, const DLTensor* inputs, DLManagedTensor** outputs,
                    State* state) {
  DlpackReader reader;
  const std::vector<Argument> arguments = read_arguments(model, inputs, state, reader);
  std::fill_n(outputs, model.outputs.size(), nullptr);
  std::vector<Tensor> results;
  CallOptions options = model.call_options(state);
  model.variants.serve(arguments, options, [&](const VariantSet::Variant& variant) {
    require_listed_outputs(model, *variant);
    call(variant, arguments, results, options);
  });
  hand_over(results, outputs);
}

void run_many(const insitu_model& model, std::span<const insitu_call> given) {
  for (const insitu_call& each : given)
    std::fill_n(present(each.outputs, "calls[i].outputs"), model.outputs.size(), nullptr);
  std::list<DlpackReader> readers;
  std::vector<std::vector<Argument>> arguments;
  std::vector<BatchedCall> calls;
  for (const insitu_call& each : given) {
    try {
      arguments.push_back(read_arguments(model, each.inputs, each.state, readers.emplace_back()));
    } catch (const Error& error) {
      throw BatchError(calls.size(), error);
    }
    calls.push_back({arguments.back(), model.call_options(each.state)});
  }
  call_many(calls, [&](size_t i, const VariantSet::Attempt& attempt) {
    model.variants.serve(calls[i].arguments, calls[i].options,
                         [&](const VariantSet::Variant& variant) {
                           require_listed_outputs(model, *variant);
                           attempt(variant);
                         });
  });
  for (size_t i = 0; i < calls.size(); ++i) hand_over(calls[i].outputs, given[i].outputs);
}

}  // namespace
}  // namespace insitu

using insitu::ErrorCode;
using insitu::present;
using insitu::reporting_errors;

const char* insitu_version() { return INSITU_VERSION; }

void insitu_set_seed(uint64_t seed) { insitu::set_seed(seed); }

insitu_status insitu_model_load(const char* path, int threads, insitu_model** model) {
  return reporting_errors([&] {
    *present(model, "model") = nullptr;
    const insitu::InputFile file(present(path, "path"));
    insitu::load_model(insitu::read_artifact(file), threads, model);
  });
}

insitu_status insitu_model_load_mmap(const char* path, int threads, insitu_model** model) {
  return reporting_errors([&] {
    *present(model, "model") = nullptr;
    const insitu::InputFile file(present(path, "path"));
    insitu::load_model(insitu::read_artifact(file.map(), path), threads, model);
  });
}

insitu_status insitu_model_load_memory(const void* bytes, size_t size, int threads,
                                       insitu_model** model) {
  return reporting_errors([&] {
    *present(model, "model") = nullptr;
    const std::string_view view(static_cast<const char*>(present(bytes, "bytes")), size);
    insitu::load_model(insitu::read_artifact({view}, ""), threads, model);
  });
}

void insitu_model_free(insitu_model* model) { delete model; }

insitu_status insitu_model_flush_subnormals(insitu_model* model, int flush) {
  return reporting_errors([&] { present(model, "model")->flush_subnormals = flush != 0; });
}

size_t insitu_model_input_count(const insitu_model* model) {
  return model != nullptr ? model->inputs.size() : 0;
}

size_t insitu_model_output_count(const insitu_model* model) {
  return model != nullptr ? model->outputs.size() : 0;
}

const insitu_port* insitu_model_input(const insitu_model* model, size_t index) {
  return index < insitu_model_input_count(model) ? &model->inputs[index] : nullptr;
}

const insitu_port* insitu_model_output(const insitu_model* model, size_t index) {
  return index < insitu_model_output_count(model) ? &model->outputs[index] : nullptr;
}

const char* insitu_model_metadata(const insitu_model* model, const char* key) {
  if (model == nullptr || key == nullptr) return nullptr;
  for (const auto& [known, value] : model->metadata) {
    if (known == key) return value.c_str();
  }
  return nullptr;
}

insitu_status insitu_model_workspace_size(const insitu_model* model, const insitu_size* sizes,
                                          size_t size_count, size_t* bytes) {
  size_t most = 0;
  return insitu::at_sizes(model, sizes, size_count, [&](const insitu::Call& call) {
    most = std::max<size_t>(most, call.workspace_bytes());
    *present(bytes, "bytes") = most;
  });
}

insitu_status insitu_model_output_shape(const insitu_model* model, const insitu_size* sizes,
                                        size_t size_count, size_t index, int64_t* shape) {
  bool is_written = false;
  return insitu::at_sizes(model, sizes, size_count, [&](const insitu::Call& call) {
    if (index >= model->outputs.size())
      insitu::fail(ErrorCode::InvalidArgument, "the model has no output {}", index);
    if (std::exchange(is_written, true)) return;
    const std::span<const int64_t> found = call.output_shape(index);
    if (std::ssize(found) > model->outputs[index].ndim)
      insitu::fail(
          "at these sizes output {} has more dimensions than the model lists; use "
          "insitu_model_run_allocating",
          index);
    if (!found.empty()) std::copy(found.begin(), found.end(), present(shape, "shape"));
  });
}

insitu_status insitu_model_run(const insitu_model* model, const DLTensor* inputs,
                               const DLTensor* outputs, void* workspace, size_t workspace_bytes,
                               insitu_state* state) {
  return reporting_errors([&] {
    insitu::run_in_caller_memory(
        *present(model, "model"), inputs, outputs,
        {static_cast<std::byte*>(workspace), workspace != nullptr ? workspace_bytes : 0}, state);
  });
}

insitu_status insitu_model_run_allocating(const insitu_model* model, const DLTensor* inputs,
                                          DLManagedTensor** outputs, insitu_state* state) {
  return reporting_errors([&] {
    insitu::run_allocating(*present(model, "model"), inputs, present(outputs, "outputs"), state);
  });
}

insitu_status insitu_model_run_many(const insitu_model* model, const insitu_call* calls,
                                    size_t count, size_t* failed) {
  return reporting_errors([&] {
    if (failed != nullptr) *failed = count;
    try {
      insitu::run_many(*present(model, "model"),
                       {count > 0 ? present(calls, "calls") : calls, count});
    } catch (const insitu::BatchError& error) {
      if (failed != nullptr) *failed = error.position;
      throw;
    }
  });
}

insitu_status insitu_state_new(const insitu_model* model, insitu_state** state) {
  return reporting_errors([&] {
    *present(state, "state") = nullptr;
    *state = new insitu_state(present(model, "model")->first());
  });
}

void insitu_state_free(insitu_state* state) { delete state; }

insitu_status insitu_state_write(insitu_state* state, const char* name, const DLTensor* tensor) {
  return reporting_errors([&] {
    insitu::DlpackReader reader;
    const insitu::Argument argument =
        reader.read(*present(tensor, "tensor"), present(name, "name"));
    present(state, "state")->restore({&argument, 1});
  });
}

insitu_status insitu_state_read(insitu_state* state, const char* name, DLManagedTensor** tensor) {
  return reporting_errors([&] {
    *present(tensor, "tensor") = nullptr;
    *tensor = insitu::to_dlpack(present(state, "state")->read(present(name, "name")));
  });
}

int64_t insitu_state_length(const insitu_state* state) {
  return state != nullptr ? state->length() : 0;
}

insitu_status insitu_state_rewind(insitu_state* state, int64_t length) {
  return reporting_errors([&] { present(state, "state")->rewind(length); });
}
