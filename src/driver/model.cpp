#include "driver/model.h"

#include <malloc.h>

#include <algorithm>

#include "driver/pipeline.h"

namespace insitu {
namespace {

constexpr size_t kMostVariants = 32;

}  // namespace

Model::Model(ModelSource source, CompileOptions options, WeightCheck check)
    : source_(std::move(source)), options_(std::move(options)) {
  if (source_.format == ModelSource::Format::Artifact) {
    executable_ = std::make_shared<Executable>(read_artifact(source_.bytes, source_.name, check),
                                               options_.threads);
    return;
  }
  try {
    Program program = compile_graph(read_graph(source_, options_), options_);
    load(std::move(program));
  } catch (const NeedsInputValues& needs) {
    needs_ = needs;
    declared_ = declared_signature(source_);
  }
}

Model::Model(ModelSource source, CompileOptions options, Program program)
    : source_(std::move(source)), options_(std::move(options)) {
  load(std::move(program));
}

void Model::load(Program program) {
  if (options_.on_stage) options_.on_stage("load");
  // The constants may point into the model's file, which can change once this returns.
  gather_constants(program);
  program.code = Bytes::holding(std::string(program.code.view));
  program.description = Bytes::holding(std::string(program.description.view));
  executable_ = std::make_shared<Executable>(std::move(program), options_.threads);
  malloc_trim(0);
}

const Program::Signature& Model::signature() const {
  return executable_ ? executable_->program().signature : declared_;
}

const std::shared_ptr<const Executable>& Model::executable() const {
  if (needs_) throw NeedsInputValues(*needs_);
  return executable_;
}

std::shared_ptr<const Executable> Model::run(std::span<const Argument> arguments,
                                             std::vector<Tensor>& outputs, CallOptions options) {
  if (options.random == nullptr) options.random = &random_;
  if (needs_) return variant_for_values(arguments)->run(arguments, outputs, options);
  try {
    call(executable_, arguments, outputs, options);
    return executable_;
  } catch (const BrokenAssumption&) {
    const std::shared_ptr<Model> fixed = variant_for_sizes(arguments);
    if (!fixed) throw;
    return fixed->run(arguments, outputs, options);
  }
}

std::shared_ptr<Model> Model::traced() {
  if (source_.format == ModelSource::Format::Artifact) {
    fail("tracing compiles the model again, so it needs the source, not an artifact");
  }
  return variant("trace", [](CompileOptions& options) { options.trace = true; });
}

std::shared_ptr<Model> Model::variant_for_values(std::span<const Argument> arguments) {
  const std::vector<Argument> ordered = in_order(declared_.inputs, arguments);
  std::string key;
  std::map<std::string, Tensor> known;
  for (const std::string& name : needs_.value().inputs) {
    const Tensor tensor = ordered[find_port(declared_.inputs, name, "input")].to_tensor();
    key += type_text(tensor.dtype, tensor.shape);
    key.append(reinterpret_cast<const char*>(tensor.data), tensor.byte_count());
    if (!options_.import.known_inputs.contains(name)) known.emplace(name, tensor);
  }
  if (known.empty()) throw NeedsInputValues(needs_.value());
  return variant(key, [&](CompileOptions& options) { options.import.known_inputs.merge(known); });
}

std::shared_ptr<Model> Model::variant_for_sizes(std::span<const Argument> arguments) {
  const Program& program = executable_->program();
  if (source_.format == ModelSource::Format::Artifact || !program.carries.empty()) return nullptr;
  const std::vector<Argument> ordered = in_order(program.signature.inputs, arguments);
  std::string key;
  std::map<std::string, int64_t> dims;
  for (size_t input = 0; input < ordered.size(); ++input) {
    key += type_text(ordered[input].dtype, ordered[input].shape);
    for (size_t axis = 0; axis < ordered[input].shape.size(); ++axis) {
      const int64_t size = program.signature.inputs[input].shape[axis].size;
      if (size >= 0) dims[program.sizes[size].name] = ordered[input].shape[axis];
    }
  }
  if (dims.empty()) return nullptr;
  return variant(key, [&](CompileOptions& options) {
    for (const auto& [name, extent] : dims) options.import.max_dims.erase(name);
    options.import.dims.merge(dims);
  });
}

std::shared_ptr<Model> Model::variant(const std::string& key,
                                      const std::function<void(CompileOptions&)>& adjust) {
  const std::lock_guard lock(variants_mutex_);
  const auto found = std::find_if(variants_.begin(), variants_.end(),
                                  [&](const auto& entry) { return entry.first == key; });
  if (found != variants_.end()) {
    variants_.splice(variants_.begin(), variants_, found);
  } else {
    CompileOptions options = options_;
    adjust(options);
    variants_.emplace_front(key, std::make_shared<Model>(source_, std::move(options)));
    if (variants_.size() > kMostVariants) variants_.pop_back();
  }
  return variants_.front().second;
}

}  // namespace insitu
