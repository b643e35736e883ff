#include "driver/model.h"

#include <malloc.h>

#include <algorithm>

#include "driver/cache.h"
#include "driver/pipeline.h"
#include "runtime/constant_pool.h"

namespace insitu {
namespace {

constexpr size_t kMostAddedVariants = 32;

/// Fixing every size of the inputs settles whatever was assumed of them.
[[noreturn]] void refuse_variant(const BrokenAssumption& broken, const Program& program,
                                 std::string_view reason) {
  std::map<std::string, int64_t> dims;
  for (const Program::Size& size : program.sizes) {
    if (size.from_input && broken.sizes.contains(size.name))
      dims[size.name] = broken.sizes.at(size.name);
  }
  const std::string remedy =
      dims.empty()
          ? ""
          : fmt::format("; {}compile with {}", broken.has_run ? "unless data decides it, " : "",
                        spell_dims(dims));
  fail_at(broken.place(), "{}\n  this call needs another compile, but {}{}", broken.message(),
          reason, remedy);
}

constexpr std::string_view kOverwroteInput = "it may have overwritten a donated input";

}  // namespace

Model::Model(ModelSource source, CompileOptions options, WeightCheck check)
    : source_(std::move(source)), options_(std::move(options)) {
  if (source_.format == ModelSource::Format::Artifact) {
    initial_ = std::make_shared<VariantSet>(
        VariantSet::load(read_artifact(source_.bytes, source_.name, check), options_.threads));
    return;
  }
  try {
    initial_ = std::make_shared<VariantSet>(load(compile_with_cache(source_, options_)));
  } catch (const NeedsInputValues& needs) {
    needs_ = needs;
    declared_ = declared_signature(source_);
    initial_ = std::make_shared<VariantSet>(Variants());
  }
}

Model::Model(ModelSource source, CompileOptions options, std::vector<Program> programs)
    : source_(std::move(source)), options_(std::move(options)) {
  for (Program& program : programs) detach_from_file(program, FilePages::Changing);
  initial_ = std::make_shared<VariantSet>(load(std::move(programs)));
}

Model::Variants Model::load(std::vector<Program> programs) const {
  if (options_.on_stage) options_.on_stage("load");
  Variants variants = VariantSet::load(std::move(programs), options_.threads).all();
  malloc_trim(0);
  return variants;
}

const Program::Signature& Model::signature() const {
  return needs_ ? declared_ : initial_->all()[0]->program().signature;
}

std::shared_ptr<const VariantSet> Model::current() const {
  if (!has_grown_) return initial_;
  const std::lock_guard lock(mutex_);
  return grown_;
}

std::shared_ptr<const VariantSet> Model::variants() const {
  std::shared_ptr<const VariantSet> set = current();
  if (needs_ && set->all().empty()) throw NeedsInputValues(*needs_);
  return set;
}

VariantSet::Variant Model::run(std::span<const Argument> arguments, std::vector<Tensor>& outputs,
                               CallOptions options) {
  if (options.random == nullptr) options.random = &random_;
  try {
    if (VariantSet::Variant served = current()->run(arguments, outputs, options)) return served;
  } catch (const BrokenAssumption& broken) {
    refuse_variant(broken, executable()->program(), kOverwroteInput);
  }
  return derive(needs_ ? informed(options_.import, *needs_, arguments) : options_.import, arguments,
                outputs, options);
}

VariantSet::Variant Model::derive(const ImportOptions& import, std::span<const Argument> arguments,
                                  std::vector<Tensor>& outputs, CallOptions& options) {
  VariantSet::Variant variant;
  try {
    variant = variant_for(import);
  } catch (const NeedsInputValues& needs) {
    return derive(informed(import, needs, arguments), arguments, outputs, options);
  }
  const Program& program = variant->program();
  try {
    call(variant, arguments, outputs, options);
    return variant;
  } catch (const SizeConflict& conflict) {
    // In Relax, one name is a promise that the sizes are equal.
    if (source_.format != ModelSource::Format::Onnx) throw;
    const std::optional<ImportOptions> apart =
        with_sizes_apart(import, program.signature.inputs, arguments);
    if (!apart) throw;
    try {
      return derive(*apart, arguments, outputs, options);
    } catch (const Error& error) {
      if (typeid(error) != typeid(Error)) throw;
      throw Error(fmt::format("{}\n  {}", error.message(), conflict.message()), error.place());
    }
  } catch (const BrokenAssumption& broken) {
    if (source_.format == ModelSource::Format::Artifact)
      refuse_variant(broken, program, "an artifact holds no source");
    if (broken.overwrote_input) refuse_variant(broken, program, kOverwroteInput);
    if (broken.random) options.random_state = broken.random;
    CompileOptions broken_options = options_;
    broken_options.import = import;
    const std::optional<ImportOptions> revised =
        Assumptions(read_graph(source_, broken_options)).revise(import, broken);
    if (!revised) throw;
    return derive(*revised, arguments, outputs, options);
  }
}

ImportOptions Model::informed(const ImportOptions& import, const NeedsInputValues& needs,
                              std::span<const Argument> arguments) const {
  const std::vector<Program::Port> inputs =
      needs_ ? declared_.inputs : declared_signature(source_).inputs;
  for (const Argument& argument : arguments) find_port(inputs, argument.name, "input");
  for (const std::string& name : needs.inputs) {
    const Program::Port& input = inputs[find_port(inputs, name, "input")];
    const auto argument = std::ranges::find(arguments, name, &Argument::name);
    if (argument == arguments.end()) fail_missing(input);
    if (!needs.ranks_suffice && !import.input_dims.contains(name)) check_argument(input, *argument);
  }
  std::optional<ImportOptions> with = with_inputs(import, needs, arguments);
  if (!with) throw NeedsInputValues(needs);
  return std::move(*with);
}

VariantSet::Variant Model::variant_for(const ImportOptions& import) {
  const std::string key = variant_key(import);
  if (key == variant_key(options_.import)) return initial_->all().at(0);
  std::unique_lock lock(mutex_);
  compiled_.wait(lock, [&] { return !compiling_.contains(key); });
  for (const auto& [known, variants] : added_) {
    if (known == key) return variants[0];
  }
  compiling_.insert(key);
  lock.unlock();

  Variants variants;
  std::exception_ptr failure;
  try {
    CompileOptions options = options_;
    options.import = import;
    variants = load(compile_with_cache(source_, options));
  } catch (...) {
    failure = std::current_exception();
  }
  lock.lock();
  compiling_.erase(key);
  compiled_.notify_all();
  if (failure) std::rethrow_exception(failure);
  add(key, variants);
  return variants[0];
}

void Model::add(std::string key, Variants variants) {
  added_.emplace_back(std::move(key), std::move(variants));
  if (added_.size() > kMostAddedVariants) added_.pop_front();
  Variants all = initial_->all();
  for (const auto& [known, group] : added_) all.insert(all.end(), group.begin(), group.end());
  grown_ = std::make_shared<VariantSet>(std::move(all));
  has_grown_ = true;
}

std::shared_ptr<Model> Model::traced() {
  if (source_.format == ModelSource::Format::Artifact) {
    fail("tracing compiles the model again, so it needs the source, not an artifact");
  }
  std::unique_lock lock(mutex_);
  if (traced_) return traced_;
  lock.unlock();
  CompileOptions options = options_;
  options.trace = true;
  auto model = std::make_shared<Model>(source_, std::move(options));
  lock.lock();
  return traced_ = std::move(model);
}

}  // namespace insitu
