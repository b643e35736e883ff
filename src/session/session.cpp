#include "session/session.h"

#include <malloc.h>

#include <algorithm>

#include "session/assumptions.h"
#include "session/save.h"
#include "support/fork.h"

namespace insitu {

Session::Session(PinnedSource source, CompileOptions options, CacheSettings cache)
    : Session(Compiler(std::move(source), std::move(options), std::move(cache))) {}

Session::Session(Compiler compiler) : compiler_(std::move(compiler)), table_(load_initial()) {}

Session::Session(PinnedSource source, CompileOptions options, std::vector<Program> programs)
    : compiler_(std::move(source), std::move(options)), table_(load(std::move(programs))) {}

VariantTable::Variants Session::load_initial() {
  if (source().format() == PinnedSource::Format::Artifact)
    return VariantSet::load(source().parts().variants, compiler_.options().threads).all();
  std::vector<Program> programs;
  try {
    Reading reading(source());
    programs = compiler_.compile(compiler_.options().import, reading);
  } catch (const NeedsInputValues& needs) {
    needs_ = needs;
    declared_ = declared_signature(source().interface());
  }
  return load(std::move(programs));
}

VariantTable::Variants Session::load(std::vector<Program> programs) const {
  const CompileOptions& options = compiler_.options();
  if (options.on_stage) options.on_stage("load");
  VariantTable::Variants variants = VariantSet::load(std::move(programs), options.threads).all();
  malloc_trim(0);
  return variants;
}

const Program::Signature& Session::signature() const {
  return needs_ ? declared_ : table_.initial().all()[0]->program().signature;
}

std::shared_ptr<const VariantSet> Session::variants() const {
  std::shared_ptr<const VariantSet> set = table_.set_for({});
  if (needs_ && set->all().empty()) throw NeedsInputValues(*needs_);
  return set;
}

VariantSet::Variant Session::run(std::span<const Argument> arguments, std::vector<Tensor>& outputs,
                                 CallOptions options, const OnnxFeed& feed) {
  if (options.random == nullptr) options.random = &random_;
  const auto attempt = [&](const VariantSet::Variant& variant) {
    call(variant, arguments, outputs, options);
  };
  // By reference, so that a call allocates nothing.
  return choose(arguments, options, feed, std::cref(attempt));
}

void Session::run_many(std::span<BatchedCall> calls, std::span<const OnnxFeed> feeds) {
  for (BatchedCall& each : calls) {
    if (each.options.random == nullptr) each.options.random = &random_;
  }
  // Even a lone call goes there, since this model's own code may be of another release or CPU.
  Session& runner = calls.empty() ? *this : ragged();
  const OnnxFeed none;
  call_many(calls, [&](size_t i, const VariantSet::Attempt& attempt) {
    runner.choose(calls[i].arguments, calls[i].options, feeds.empty() ? none : feeds[i], attempt);
  });
}

const Session& Session::fullest() const {
  const ForkSafeLock lock(twins_mutex_);
  return ragged_ && !ragged_->table_.set_for({})->all().empty() ? *ragged_ : *this;
}

Session& Session::ragged() {
  if (compiler_.options().ragged || cannot_join_ ||
      source().format() == PinnedSource::Format::Artifact)
    return *this;
  if (const ForkSafeLock lock(twins_mutex_); ragged_) return *ragged_;
  CompileOptions options = compiler_.options();
  options.ragged = true;
  try {
    std::unique_ptr<Session> twin(new Session(compiler_.with(options)));
    const ForkSafeLock lock(twins_mutex_);
    if (!ragged_) ragged_ = std::move(twin);
    return *ragged_;
  } catch (const Error& error) {
    if (error.code() != ErrorCode::SourceGone) throw;
    cannot_join_ = true;
    if (options.on_warning) {
      options.on_warning(fmt::format(
          "the source of '{}' has changed, so batches join no kernels and run more slowly",
          source().name()));
    }
    return *this;
  }
}

VariantSet::Variant Session::choose(std::span<const Argument> arguments, CallOptions& options,
                                    const OnnxFeed& feed, const VariantSet::Attempt& attempt) {
  if (source().format() == PinnedSource::Format::Artifact)
    return table_.initial().serve(arguments, options, attempt);
  VariantSet::Variant served = table_.set_for(feed)->dispatch(arguments, options, attempt);
  if (!served) {
    Request request{arguments, options, attempt, Reading(source(), feed)};
    const ImportOptions& import = compiler_.options().import;
    served = derive(needs_ && feed.empty() ? informed(import, *needs_, request) : import, request);
  }
  table_.note_use(served);
  return served;
}

VariantSet::Variant Session::derive(const ImportOptions& import, Request& request) {
  VariantSet::Variant variant;
  try {
    variant = variant_for(import, request.reading);
  } catch (const NeedsInputValues& needs) {
    return derive(informed(import, needs, request), request);
  }
  try {
    request.attempt(variant);
    return variant;
  } catch (const SizeConflict& conflict) {
    // In Relax, one name is a promise that the sizes are equal.
    if (source().format() != PinnedSource::Format::Onnx) throw;
    const std::optional<ImportOptions> apart =
        with_sizes_apart(import, variant->program().signature.inputs, request.arguments);
    if (!apart) throw;
    try {
      return derive(*apart, request);
    } catch (const Error& error) {
      if (typeid(error) != typeid(Error)) throw;
      fail_at(error.place(), error.code(), "{}\n  {}", error.message(), conflict.message());
    }
  } catch (const BrokenAssumption& broken) {
    if (broken.overwrote_input) refuse_to_start_again(broken);
    if (broken.random) request.options.random_state = broken.random;
    const std::optional<ImportOptions> revised =
        Assumptions(compiler_.read(import, request.reading)).revise(import, broken);
    if (!revised) throw;
    return derive(*revised, request);
  }
}

ImportOptions Session::informed(const ImportOptions& import, const NeedsInputValues& needs,
                                const Request& request) const {
  const std::span<const Argument> arguments = request.arguments;
  const std::vector<Program::Port> inputs =
      declared_signature(source().interface(), request.reading.feed()).inputs;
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

VariantSet::Variant Session::variant_for(const ImportOptions& import, Reading& reading) {
  if (reading.feed().empty() && variant_key(import) == variant_key(compiler_.options().import))
    return table_.initial().all().at(0);
  return table_.find_or_add(reading.feed(), import,
                            [&] { return load(compiler_.compile(import, reading)); });
}

void Session::save(const std::string& path) const {
  const std::vector<std::pair<ImportOptions, VariantSet::Variant>> added = table_.added();
  const Session& full = fullest();
  const std::shared_ptr<const VariantSet> preferred = full.variants();
  const std::shared_ptr<const VariantSet> set = table_.set_for({});
  std::vector<CompiledImport> roots;
  if (needs_) {
    for (const auto& [import, variant] : added) roots.push_back({import, &variant->program()});
  } else if (source().format() != PinnedSource::Format::Artifact) {
    roots.push_back({compiler_.options().import, &set->all()[0]->program()});
    for (const auto& [import, variant] : added)
      roots.push_back({import, &variant->program(), false});
  }
  // A variant with joined kernels serves single calls too, so it takes the plain one's place.
  std::vector<const Program*> programs = preferred->programs();
  for (size_t i = table_.initial().all().size(); &full != this && i < set->all().size(); ++i)
    programs.push_back(&set->all()[i]->program());
  Reading reading(source());
  save_artifact(full.compiler_, programs, roots, reading, path);
}

std::shared_ptr<Session> Session::traced() {
  if (source().format() == PinnedSource::Format::Artifact) {
    fail("tracing compiles the model again, so it needs the source, not an artifact");
  }
  if (const ForkSafeLock lock(twins_mutex_); traced_) return traced_;
  CompileOptions options = compiler_.options();
  options.trace = true;
  auto session = std::make_shared<Session>(source(), std::move(options));
  const ForkSafeLock lock(twins_mutex_);
  return traced_ = std::move(session);
}

}  // namespace insitu
