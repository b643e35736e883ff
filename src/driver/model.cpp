#include "driver/model.h"

#include <malloc.h>

#include <algorithm>

#include "driver/pipeline.h"

namespace insitu {
namespace {

constexpr size_t kMostVariants = 32;

/// Fixing every size of the inputs settles whatever was assumed of them.
std::string remedy_for(const BrokenAssumption& broken, const Program& program) {
  std::map<std::string, int64_t> dims;
  for (const Program::Size& size : program.sizes) {
    if (size.from_input) dims[size.name] = broken.sizes.at(size.name);
  }
  if (dims.empty()) return "";
  return fmt::format("; {}compile with {}", broken.has_run ? "unless data decides it, " : "",
                     spell_dims(dims));
}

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
  if (needs_) return variant_for_inputs(arguments)->run(arguments, outputs, options);
  try {
    call(executable_, arguments, outputs, options);
    return executable_;
  } catch (const SizeConflict& conflict) {
    const std::shared_ptr<Model> apart = variant_for_names(conflict, arguments);
    try {
      return apart->run(arguments, outputs, options);
    } catch (const Error& error) {
      if (typeid(error) != typeid(Error)) throw;
      throw Error(fmt::format("{}\n  {}", error.message(), conflict.message()), error.place());
    }
  } catch (const BrokenAssumption& broken) {
    if (broken.random) options.random_state = broken.random;
    return variant_without(broken, arguments)->run(arguments, outputs, options);
  }
}

std::shared_ptr<Model> Model::traced() {
  if (source_.format == ModelSource::Format::Artifact) {
    fail("tracing compiles the model again, so it needs the source, not an artifact");
  }
  return variant("trace", [](CompileOptions& options) { options.trace = true; });
}

std::shared_ptr<Model> Model::variant_for_inputs(std::span<const Argument> arguments) {
  const NeedsInputValues& needs = needs_.value();
  for (const Argument& argument : arguments) find_port(declared_.inputs, argument.name, "input");
  for (const std::string& name : needs.inputs) {
    const Program::Port& input = declared_.inputs[find_port(declared_.inputs, name, "input")];
    const auto argument = std::ranges::find(arguments, name, &Argument::name);
    if (argument == arguments.end()) fail_missing(input);
    if (!needs.ranks_suffice && !options_.import.input_dims.contains(name))
      check_argument(input, *argument);
  }
  const std::optional<ImportOptions> informed = with_inputs(options_.import, needs, arguments);
  if (!informed) throw NeedsInputValues(needs);
  return variant(*informed);
}

std::shared_ptr<Model> Model::variant_for_names(const SizeConflict& conflict,
                                                std::span<const Argument> arguments) {
  // In Relax, one name is a promise that the sizes are equal.
  if (source_.format != ModelSource::Format::Onnx || obstacle(false, arguments) != nullptr) {
    throw SizeConflict(conflict);
  }
  const std::vector<Program::Port>& inputs = signature().inputs;
  const std::optional<ImportOptions> apart =
      with_sizes_apart(options_.import, inputs, in_order(inputs, arguments));
  if (!apart) throw SizeConflict(conflict);
  return variant(*apart);
}

std::shared_ptr<Model> Model::variant_without(const BrokenAssumption& broken,
                                              std::span<const Argument> arguments) {
  if (const char* reason = obstacle(broken.has_run, arguments)) {
    throw BrokenAssumption(
        fmt::format("{}\n  this call needs another compile, but {}{}", broken.message(), reason,
                    remedy_for(broken, executable_->program())),
        broken.place());
  }
  const std::optional<ImportOptions> revised = assumptions().revise(options_.import, broken);
  if (!revised) throw BrokenAssumption(broken);
  return variant(*revised);
}

const char* Model::obstacle(bool has_run, std::span<const Argument> arguments) const {
  if (source_.format == ModelSource::Format::Artifact) return "an artifact holds no source";
  if (!executable_->program().carries.empty()) return "the model carries a state";
  const std::vector<Program::Port>& inputs = signature().inputs;
  const bool overwrote =
      has_run && std::ranges::any_of(arguments, [&](const Argument& argument) {
        return argument.writable && inputs[find_port(inputs, argument.name, "input")].donated;
      });
  return overwrote ? "it may have overwritten a donated input" : nullptr;
}

const Assumptions& Model::assumptions() {
  const std::lock_guard lock(variants_mutex_);
  if (!assumptions_) assumptions_.emplace(import_source(source_, options_.import));
  return *assumptions_;
}

std::shared_ptr<Model> Model::variant(const ImportOptions& import) {
  return variant(variant_key(import), [&](CompileOptions& options) { options.import = import; });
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
