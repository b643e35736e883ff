#include "cli/request.h"

#include <fmt/core.h>

#include <CLI/CLI.hpp>
#include <charconv>

#include "cli/command.h"
#include "support/suggest.h"

namespace insitu::cli {
namespace {

constexpr const char* kHelpFooter = R"(Examples:
  insitu run model.onnx --inputs in.npz --output out.npz
  insitu compile model.onnx --dim batch=1 -o model.insitu
  insitu explain program.relax -O0
  insitu bench model.insitu --profile

Exit status: 0 done; 1 a fault in the model, an input or a file; 2 a wrong command line;
3 an unsafe in-place call in the program; 70 a fault of insitu's own.)";

int64_t parse_bytes(const std::string& text) {
  double count = -1;
  const char* end = text.data() + text.size();
  const char* unit = std::from_chars(text.data(), end, count).ptr;
  const std::map<std::string, double> units = {
      {"", 1},       {"B", 1},    {"K", 0x1p10},   {"KiB", 0x1p10}, {"KB", 1e3},     {"kB", 1e3},
      {"M", 0x1p20}, {"MB", 1e6}, {"MiB", 0x1p20}, {"G", 0x1p30},   {"GiB", 0x1p30}, {"GB", 1e9}};
  const auto found = units.find(CLI::detail::trim_copy({unit, end}));
  if (found != units.end() && count >= 0 && count * found->second < 0x1p63)
    return static_cast<int64_t>(count * found->second);
  throw UsageError(
      fmt::format("--max-memory takes bytes, as 4000000, 512KiB or 4.5MiB, not '{}'", text));
}

/// Adds one subcommand's flags. Every value arrives as text, which keeps CLI11's templates few.
class Flags {
 public:
  using Take = std::function<void(const std::string&)>;

  Flags(CLI::App& app, Request& request, const char* name, const char* summary)
      : command_(*app.add_subcommand(name, summary)), request_(request) {
    command_.add_option("MODEL", request.model, "An ONNX file, Relax text or a .insitu artifact")
        ->required()
        ->type_name("");
  }

  void heading(const char* text) { heading_ = text; }

  CLI::Option* repeated(const char* name, const char* value, const char* help, const Take& take) {
    const auto take_all = [take](const CLI::results_t& given) {
      for (const std::string& text : given) take(text);
      return true;
    };
    return command_.add_option(name, take_all, help)->type_name(value)->take_all()->group(heading_);
  }
  CLI::Option* text(const char* name, const char* value, const char* help, std::string& into) {
    return repeated(name, value, help, [&into](const std::string& given) { into = given; });
  }
  void list(const char* name, const char* value, const char* help, std::vector<std::string>& into) {
    repeated(name, value, help, [&into](const std::string& given) { into.push_back(given); });
  }
  template <typename Number>
  void number(const char* name, const char* help, Number& into, Number least, Number most) {
    repeated(name, "N", help, [name, &into, least, most](const std::string& given) {
      into = parse_number(name, given, least, most);
    });
  }
  void sizes(const char* name, const char* help, std::map<std::string, int64_t>& into) {
    repeated(name, "NAME=N", help, [name, &into](const std::string& given) {
      const auto [size, value] = split_pair(name, given, "NAME=N");
      into[size] = parse_number<int64_t>(name, value, 0, INT64_MAX);
    });
  }
  void toggle(const char* name, const char* help, bool& into, bool value = true) {
    command_.add_flag_callback(name, [&into, value] { into = value; }, help)->group(heading_);
  }

  void inputs(bool random);
  void compiling();

 private:
  template <typename Number>
  static Number parse_number(const char* flag, const std::string& text, Number least, Number most) {
    Number value = 0;
    const char* end = text.data() + text.size();
    const auto [stop, error] = std::from_chars(text.data(), end, value);
    if (error == std::errc() && stop == end && value >= least && value <= most) return value;
    throw UsageError(
        fmt::format("{} takes a number from {} to {}, not '{}'", flag, least, most, text));
  }
  static std::pair<std::string, std::string> split_pair(const char* flag, const std::string& text,
                                                        const char* form) {
    const size_t equals = text.rfind('=');
    if (equals == std::string::npos || equals == 0) {
      throw UsageError(fmt::format("{} takes {}, not '{}'", flag, form, text));
    }
    return {text.substr(0, equals), text.substr(equals + 1)};
  }

  CLI::App& command_;
  Request& request_;
  std::string heading_ = "Options";
};

void Flags::inputs(bool random) {
  heading(random ? "Inputs"
                 : "Inputs, needed only where their values decide the model's structure");
  list("--inputs", "FILE.npz", "Inputs by name, from an archive", request_.input_archives);
  repeated("--input", "NAME=FILE.npy", "One input; may repeat",
           [&files = request_.input_files](const std::string& given) {
             split_pair("--input", given, "NAME=FILE.npy");
             files.push_back(given);
           });
  if (!random) return;
  toggle("--random-inputs", "Make up the inputs that are not given", request_.random_inputs);
  sizes("--at", "A symbolic size for random inputs; may repeat", request_.at);
  repeated("--seed", "N",
           "The seed of random inputs (default 0) and random operators (default none)",
           [&seed = request_.seed](const std::string& given) {
             seed = parse_number<uint64_t>("--seed", given, 0, UINT64_MAX);
           });
  heading("Running");
  toggle("--flush-subnormals", "Take subnormal numbers for zero", request_.flush_subnormals);
}

void Flags::compiling() {
  CompileOptions& options = request_.options;
  heading("Running");
  number<int64_t>("--threads", "Threads of a call (default: the physical cores at hand)",
                  options.threads, 1, INT32_MAX);
  toggle("-v,--verbose", "Print how long each stage of the compile takes", request_.verbose);
  repeated("--cache", "DIR",
           "Keep compiled models here (default: $INSITU_CACHE or ~/.cache/insitu)",
           [&request = request_](const std::string& given) { request.cache_folder = given; });
  command_
      .add_flag_callback(
          "--no-cache", [&use = request_.cache_use] { use = CacheUse::Never; }, "Use no cache")
      ->group(heading_);
  toggle("--mmap", "Map the weights, so that processes share them", request_.mmap);
  heading("Compiling");
  sizes("--dim", "Compile for one size; may repeat", options.import.dims);
  sizes("--max-dim", "Bound a size, so that a larger one is an error; may repeat",
        options.import.max_dims);
  list("--donate", "NAME", "The caller gives up this input; may repeat", options.donate);
  repeated("--carry", "INPUT=OUTPUT",
           "Keep an input in place from call to call; may repeat. `auto` finds the caches",
           [&options](const std::string& given) {
             if (given == "auto") {
               options.carry_caches = true;
             } else {
               options.carry.push_back(split_pair("--carry", given, "INPUT=OUTPUT, or auto"));
             }
           });
  text("--state-dtype", "DTYPE", "Keep the carried caches in float16, int16 or int8",
       options.state_dtype);
  list("--last-position", "OUTPUT", "Compute only the last position of this output; may repeat",
       options.last_position);
  sizes("--typical-dim", "Choose tiles for this size; may repeat", options.typical_dims);
  repeated("--variant", "NAME=N,...", "Also compile a variant for these sizes; may repeat",
           [&variants = options.variants](const std::string& given) {
             std::map<std::string, int64_t>& dims = variants.emplace_back();
             for (const std::string& pair : CLI::detail::split(given, ',')) {
               const auto [size, value] = split_pair("--variant", pair, "NAME=N");
               dims[size] = parse_number<int64_t>("--variant", value, 0, INT64_MAX);
             }
           });
  repeated("--max-memory", "BYTES", "The most working memory, as 4000000 or 4MiB",
           [&most = options.max_memory](const std::string& given) { most = parse_bytes(given); });
  repeated("--cpu", "NAME", "A CPU as LLVM names it, or native (default); may repeat",
           [&options](const std::string& given) { add_cpu(options, given); });
  text("--target", "TRIPLE", "x86_64-linux-gnu or aarch64-linux-gnu", options.triple);
  text("--entry", "NAME", "The function of a Relax module (default: main)", options.import.entry);
  number("-O", "-O0: no folding, merging, fusing or reordering", options.opt_level, 0, 3);
  toggle("--no-reuse", "A fresh buffer for every value", options.reuse, false);
  toggle("--no-winograd", "Keep every convolution direct", options.winograd, false);
  toggle("--ragged", "Add the joined kernels that batches of calls use", options.ragged);
  text("--precision", "FORMAT",
       "What products with weights multiply in: float32, bfloat16, int16 or int8",
       options.precision);
  repeated("--max-error", "E", "Choose the fastest formats within this error, as 0.01 for 1%",
           [&most = request_.max_error](const std::string& given) {
             most = parse_number<double>("--max-error", given, 0, 1);
           });
  repeated("--samples", "FILE.npz", "For --max-error: real inputs, one call's in each file",
           [&files = request_.sample_files](const std::string& given) { files.push_back(given); })
      ->expected(1, -1)
      ->allow_extra_args();
  text("--weights", "int8|int4", "Round the weights of matrix products and embeddings",
       options.weights);
  list("--print-after", "PASS",
       "Print the IR after this pass, or after `all` that change it; may repeat",
       request_.print_after);
  toggle("--sanitize", "Test every load against shadow memory", options.sanitize);
}

void add_calling_commands(CLI::App& app, Request& request) {
  Flags run(app, request, "run", "Run a model on inputs");
  run.text("-o,--output", "FILE.npz", "Write the results here, and don't print them",
           request.output);
  run.number<int64_t>("--repeat", "Call N times on the same buffers", request.repeat, 1, INT32_MAX);
  run.toggle("--poison", "Fill the arena and the outputs with NaN first", request.poison);
  run.inputs(true);
  run.compiling();

  Flags bench(app, request, "bench", "Measure latency and memory, on random inputs by default");
  bench.toggle("--profile", "Give each kernel's time, GFLOP/s and GB/s, and totals by kind",
               request.profile);
  bench.toggle("--json", "Print one JSON object", request.json);
  bench.number<double>("--seconds", "How long to measure (default 2)", request.seconds, 0, 86400);
  bench.number<int64_t>("--repeat", "Measure exactly N calls", request.repeat, 1, INT32_MAX);
  bench.inputs(true);
  bench.compiling();

  Flags compare(app, request, "compare", "Show where a compile parts from the plain float32 one");
  compare.toggle("--json", "Print one JSON object", request.json);
  compare.inputs(true);
  compare.compiling();
}

void add_compiling_commands(CLI::App& app, Request& request) {
  Flags compile(app, request, "compile", "Write an artifact, or a bundle to link into a C program");
  compile.text("-o,--output", "FILE.insitu", "The artifact", request.output);
  compile.text("--bundle", "DIR", "Write an object file, a C header and the weights",
               request.bundle);
  compile.text("--name", "NAME", "The prefix of a bundle's files and symbols (default: model)",
               request.name);

  Flags explain(app, request, "explain", "Show the arena, and where each value lives and why");
  explain.toggle("--json", "Print one JSON object", request.json);
  explain.text("--html", "FILE", "Write a page that plots the arena", request.html);
  explain.sizes("--at", "Evaluate a symbolic plan at this size; may repeat", request.at);

  Flags opt(app, request, "opt", "Run passes and print the IR");
  opt.repeated("--passes", "A,B", "The passes to run, such as legalize and inplace",
               [&request](const std::string& given) {
                 for (const std::string& name : CLI::detail::split(given, ',')) {
                   if (!name.empty()) request.passes.push_back(name);
                 }
               });
  opt.text("--emit", "FORM", "What to print (default: relax)", request.emit)
      ->check(CLI::IsMember({"relax", "kernels", "tiles", "plan", "loops", "llvm", "asm"}));
  opt.text("-o,--output", "FILE", "Write it here", request.output);

  Flags check(app, request, "check", "Prove the program's in-place calls safe");
  check.toggle("--strict",
               "Refuse a call that TVM's fusion, merging or folding could break (default)",
               request.strict);
  check.toggle("--no-strict", "Only warn of such a call, for a module that will not be fused",
               request.strict, false);
  for (Flags* flags : {&compile, &explain, &opt, &check}) {
    flags->inputs(false);
    flags->compiling();
  }
}

/// Names the first word that CLI11 did not know, and what it may have been meant for.
std::string describe_unknown(const CLI::App& app, const CLI::ParseError& error) {
  const std::vector<std::string> unknown = app.remaining(true);
  if (unknown.empty()) return error.what();
  const std::string word = unknown[0].substr(0, unknown[0].find('='));
  std::vector<std::string> known;
  if (app.get_subcommands().empty()) {
    for (const CLI::App* command : app.get_subcommands({})) known.push_back(command->get_name());
    return fmt::format("there is no command '{}'{}", word, did_you_mean(word, known));
  }
  for (const CLI::Option* flag : app.get_subcommands()[0]->get_options()) {
    known.push_back(flag->get_name());
  }
  return fmt::format("unexpected argument '{}'{}", word, did_you_mean(word, known));
}

}  // namespace

std::optional<Request> parse_request(const std::vector<std::string>& arguments) {
  Request request;
  CLI::App app("insitu compiles ONNX and TVM Relax models to CPU code.", "insitu");
  app.get_formatter()->column_width(32);
  app.set_version_flag("--version", fmt::format("insitu {}", version()));
  app.require_subcommand(1);
  add_calling_commands(app, request);
  add_compiling_commands(app, request);
  // The Python package's command takes these two before they come here.
  app.add_subcommand("chat", "Chat with a language model (needs insitu[serve])");
  app.add_subcommand("serve", "Serve one through OpenAI's HTTP interface (needs insitu[serve])");
  app.footer(kHelpFooter);
  if (arguments.empty()) throw UsageError("a command is needed\n\n" + app.help());
  if (arguments[0] == "chat" || arguments[0] == "serve") {
    throw UsageError(
        fmt::format("`{}` is in the Python package's command; get it with `pip install '.[serve]'`",
                    arguments[0]));
  }
  try {
    app.parse(std::vector<std::string>(arguments.rbegin(), arguments.rend()));
  } catch (const CLI::Success& done) {
    app.exit(done);
    return std::nullopt;
  } catch (const CLI::ParseError& error) {
    throw UsageError(describe_unknown(app, error));
  }
  const CLI::App& command = *app.get_subcommands()[0];
  request.command = command.get_name();
  for (const CLI::Option* flag : command.get_options()) {
    if (flag->count() > 0 && flag->get_group() == "Compiling") {
      request.compile_flags.push_back(flag->get_name());
    }
  }
  return request;
}

size_t parse_launch_flags(const std::vector<std::string>& words, Request& request) {
  CLI::App app;
  Flags flags(app, request, "exec", "");
  flags.toggle("--flush-subnormals", "", request.flush_subnormals);
  flags.compiling();
  CLI::App& command = *app.get_subcommand("exec");
  // These would change what the program's calls mean, or need the command to act on them.
  for (const char* name :
       {"--donate", "--carry", "--state-dtype", "--last-position", "--target", "--entry",
        "--max-error", "--samples", "--print-after", "--verbose", "--help"})
    command.remove_option(command.get_option(name));

  size_t count = 0;
  while (count < words.size() && words[count].starts_with('-') && words[count] != "-m" &&
         words[count] != "-c") {
    const std::string& word = words[count++];
    const std::string name = word.substr(0, word.starts_with("--") ? word.find('=') : 2);
    const CLI::Option* flag = command.get_option_no_throw(name);
    if (flag == nullptr) {
      std::vector<std::string> known;
      for (const CLI::Option* each : command.get_options()) known.push_back(each->get_name());
      throw UsageError(
          fmt::format("a program's sessions take no flag '{}'{}", name, did_you_mean(name, known)));
    }
    if (flag->get_expected_min() > 0 && name == word && count < words.size()) ++count;
  }
  // CLI11 takes the words last first.
  std::vector<std::string> line(words.rend() - static_cast<ptrdiff_t>(count), words.rend());
  line.insert(line.end(), {"MODEL", "exec"});
  try {
    app.parse(std::move(line));
  } catch (const CLI::ParseError& error) {
    throw UsageError(error.what());
  }
  check_number_formats(request.options);
  return count;
}

}  // namespace insitu::cli
