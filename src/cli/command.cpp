#include "cli/command.h"

#include <algorithm>
#include <csignal>
#include <filesystem>

#include "cli/bench.h"
#include "cli/elements.h"
#include "cli/inputs.h"
#include "cli/narrowing.h"
#include "cli/passes.h"
#include "cli/terminal.h"
#include "driver/bundle.h"
#include "driver/pipeline.h"
#include "emit/codegen.h"
#include "report/report.h"
#include "runtime/random.h"
#include "session/assumptions.h"
#include "session/save.h"
#include "support/suggest.h"
#include "tvm/requests.h"
#include "tvm/rewrite.h"

namespace insitu::cli {
namespace {

enum ExitStatus : uint8_t { Done = 0, Fault = 1, Usage = 2, Unsafe = 3, OwnFault = 70 };

/// An artifact's options were fixed when it was compiled. `--dim` can still pick a size.
void adapt_to_artifact(Request& request) {
  request.at.merge(request.options.import.dims);
  std::erase(request.compile_flags, "--dim");
  if (request.compile_flags.empty()) return;
  print_note(fmt::format("ignored {}: {} is compiled already", list_names(request.compile_flags),
                         request.model));
}

/// For the commands that call nothing, inputs serve only to settle the model's structure.
template <typename Work>
auto with_given_inputs(const PinnedSource& source, Request& request, const Work& work) {
  NamedTensors given = read_input_files(request);
  convert_inputs(given, declared_signature(source.interface()).inputs);
  try {
    return with_needed_inputs(request.options.import, arguments_of(given), work);
  } catch (const NeedsInputValues& needs) {
    fail_at(needs.place(), "{}\n  give {} with --input NAME=FILE.npy or --inputs FILE.npz",
            needs.message(), list_names(needs.inputs));
  }
}

Graph read_for_request(const PinnedSource& source, Request& request,
                       ReadFor purpose = ReadFor::Running) {
  const ModelSource read = source.read();
  return with_given_inputs(source, request,
                           [&] { return read_graph(read, request.options, purpose); });
}

CacheSettings cache_for(const Request& request) {
  return {choose_cache_folder(request.cache_use, request.cache_folder), request.mmap};
}

void run_or_bench(const PinnedSource& source, Request& request, Progress& progress,
                  double open_seconds) {
  request.random_inputs = request.random_inputs || request.command == "bench";
  NamedTensors given = read_input_files(request);
  // A wrong name is told before a long compile.
  if (!given.empty() && source.format() == ModelSource::Format::Onnx)
    keep_only_inputs(given, declared_signature(source.interface()).inputs);
  const Stopwatch setup;
  Session model(source, request.options, cache_for(request));
  const double setup_seconds = open_seconds + setup.seconds();
  progress.finish();
  Caller caller(model, complete_inputs(std::move(given), model, request));
  if (request.seed) set_seed(*request.seed);
  if (request.command == "bench") {
    caller.keep_state();
    return bench(caller, request, setup_seconds);
  }

  for (int64_t i = 0; i < std::max<int64_t>(request.repeat, 1); ++i) {
    caller.call({.poison = request.poison, .flush_subnormals = request.flush_subnormals});
  }
  if (!request.output.empty()) return write_file(request.output, format_npz(caller.results()));
  for (const auto& [name, tensor] : caller.results()) {
    print(fmt::format("{}: {}\n{}", printable(name), type_text(tensor.dtype, tensor.shape),
                      format_elements(tensor)));
  }
}

void compile_command(const PinnedSource& source, Request& request) {
  if (!request.bundle.empty()) {
    Graph graph = read_for_request(source, request);
    return write_bundle(std::move(graph), request.options, request.bundle,
                        request.name.empty() ? "model" : request.name);
  }
  const Compiler compiler(source, request.options, cache_for(request));
  const ImportOptions& import = request.options.import;
  Reading reading(source);
  const std::vector<Program> programs =
      with_given_inputs(source, request, [&] { return compiler.compile(import, reading); });
  const CompiledImport root{import, programs.data()};
  request.options.on_stage("save");
  save_artifact(compiler, addresses_of(programs), {&root, 1}, reading, request.output);
}

void explain_command(const PinnedSource& source, Request& request) {
  std::string description;
  int64_t threads = 0;
  if (source.format() == ModelSource::Format::Artifact) {
    const Program& program = source.parts().variants[0];
    description = program.description.view;
    threads = std::min(resolve_threads(request.options.threads), program.most_threads);
  } else {
    const Target target = target_of(request.options);
    const Plan plan = plan_graph(read_for_request(source, request), target, request.options);
    description = describe(plan);
    threads = threads_of(plan, request.options);
  }
  const auto report = [&](ExplainOptions::Format format) {
    return explain(description, {format, request.at, threads,
                                 request.model.substr(request.model.rfind('/') + 1)});
  };
  if (!request.html.empty()) write_file(request.html, report(ExplainOptions::Format::Html));
  if (request.json) {
    print(report(ExplainOptions::Format::Json));
  } else if (request.html.empty()) {
    print(report(ExplainOptions::Format::Text));
  }
}

/// Leaves the passes that rewrite Relax in the request, and moves the others to its options.
void sort_passes(Request& request) {
  if (request.passes.empty() && request.emit != "relax") return;
  std::vector<std::string>& graph_passes = request.options.passes.emplace();
  for (const std::string& name : request.passes) {
    require_pass(name);
    if (!is_relax_pass(name)) graph_passes.push_back(name);
  }
  std::erase_if(request.passes, [](const std::string& name) { return !is_relax_pass(name); });
}

/// What `rewrite` gives for all the request's Relax passes. The printer sees each step.
std::string rewritten(const Request& request, PassPrinter& printer,
                      const std::function<std::string(const RewriteOptions&)>& rewrite) {
  RewriteOptions options{{}, request.options.donate};
  if (request.print_after.empty()) return rewrite({request.passes, options.donated});
  std::string text = rewrite(options);
  printer.show("", text);
  for (const std::string& pass : request.passes) {
    options.passes.push_back(pass);
    printer.show(pass, text = rewrite(options));
  }
  return text;
}

std::string intermediate_form(const PinnedSource& source, Request& request, PassPrinter& printer) {
  sort_passes(request);
  const CompileOptions& options = request.options;
  if (request.emit == "relax" && source.format() == ModelSource::Format::Relax &&
      options.passes == std::vector<std::string>()) {
    return rewritten(request, printer, [&](const RewriteOptions& rewrite) {
      return rewrite_relax(source.read().bytes.view, source.name(), options.import, rewrite);
    });
  }
  const Target target = target_of(options);
  Graph graph = read_for_request(source, request);
  if (request.emit == "relax" || request.emit == "kernels") {
    optimize_graph(graph, target, options);
    if (request.emit == "kernels") return to_string(graph);
    return rewritten(request, printer,
                     [&](const RewriteOptions& rewrite) { return print_as_relax(graph, rewrite); });
  }
  const Plan plan = plan_graph(std::move(graph), target, options);
  if (request.emit == "tiles") return print_tiles(plan);
  if (request.emit == "plan") return to_string(plan);
  const Lowered lowered = lower_plan(plan, options);
  if (request.emit == "loops") return to_string(*lowered.module);
  if (request.emit == "llvm") return emit_llvm(*lowered.module, target);
  return emit_assembly(*lowered.module, target);
}

void check_command(const PinnedSource& source, Request& request) {
  const Graph graph = read_for_request(source, request, ReadFor::Checking);
  const size_t calls = check_requests(graph);
  if (calls == 0) return print(fmt::format("{}: safe: it has no in-place call", request.model));
  const std::vector<Caveat> caveats = find_caveats(graph);
  for (const Caveat& caveat : caveats) {
    if (request.strict) throw UnsafeError(caveat.message, caveat.place);
    print_warning(caveat.place.to_string(), caveat.message);
  }
  print(fmt::format("{}: {}{}", request.model,
                    calls == 1 ? "its 1 in-place call is safe"
                               : fmt::format("its {} in-place calls are safe", calls),
                    caveats.empty() ? "" : " as long as nothing is fused or merged"));
}

/// Fails before a long compile, not after it, if the file's folder is missing or read-only.
void require_creatable(const std::string& path) {
  std::error_code error;
  if (!std::filesystem::exists(path, error)) const AtomicFile never_committed(path);
}

void carry_out(Request request) {
  if (request.command == "compile" && request.output.empty() == request.bundle.empty()) {
    throw UsageError("compile needs either -o FILE.insitu or --bundle DIR");
  }
  if (!request.output.empty()) require_creatable(request.output);
  Progress progress(request.verbose);
  request.options.on_stage = [&progress](std::string_view stage) { progress.start(stage); };
  PassPrinter printer(request.print_after);
  if (!request.print_after.empty()) {
    request.options.on_graph = [&printer](std::string_view pass, const Graph& graph) {
      printer.show(pass, to_string(graph));
    };
  }
  if (request.verbose) request.options.on_note = print_note;
  request.options.on_warning = [](std::string_view warning) { print_warning("", warning); };
  const Stopwatch opening;
  const PinnedSource source = PinnedSource::open(request.model, {.mmap = request.mmap});
  if (source.format() == ModelSource::Format::Artifact) adapt_to_artifact(request);
  settle_formats(source, request, cache_for(request));

  if (request.command == "compare")
    return compare_command(source, request, cache_for(request), progress);
  if (request.command == "compile") return compile_command(source, request);
  if (request.command == "explain") return explain_command(source, request);
  if (request.command == "check") return check_command(source, request);
  if (request.command != "opt") return run_or_bench(source, request, progress, opening.seconds());
  const std::string text = intermediate_form(source, request, printer);
  request.output.empty() ? print(text) : write_file(request.output, text);
}

}  // namespace

const char* version() { return INSITU_VERSION; }

int run_command(const std::vector<std::string>& arguments) {
  // A limit on the size of files is then an error like a full disk.
  std::signal(SIGXFSZ, SIG_IGN);
  try {
    if (std::optional<Request> request = parse_request(arguments)) carry_out(std::move(*request));
    return Done;
  } catch (const UsageError& error) {
    print_error("", fmt::format("{}\nRun with --help for the commands and flags.", error.what()));
    return Usage;
  } catch (const Error& error) {
    print_error(error.place().to_string(), error.message());
    return error.code() == ErrorCode::Unsafe ? Unsafe : Fault;
  } catch (const std::bad_alloc&) {
    print_error("", "out of memory");
    return Fault;
  } catch (const std::exception& error) {
    const bool labelled = dynamic_cast<const InternalError*>(&error) != nullptr;
    print_error("", fmt::format("{}{}\nThis is a fault of insitu's own; please report it.",
                                labelled ? "" : "internal error: ", error.what()));
    return OwnFault;
  }
}

}  // namespace insitu::cli
