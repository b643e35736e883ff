#include "cli/command.h"
#include "cli/request.h"
#include "onnx/import.h"
#include "python/bindings.h"
#include "report/description.h"
#include "support/suggest.h"

namespace insitu::python {
namespace {

void raise_error(ErrorCode code, const std::string& message) {
  const char* type = code == ErrorCode::Unsafe     ? "UnsafeError"
                     : code == ErrorCode::Internal ? "InternalError"
                                                   : "Error";
  const nb::object error =
      nb::module_::import_("insitu._errors").attr(type)(to_str(printable(message, true)));
  error.attr("code") = to_str(to_string(code));
  PyErr_SetObject(error.type().ptr(), error.ptr());
}

void translate_exception(const std::exception_ptr& thrown, void* /*unused*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    raise_error(error.code(), error.what());
  } catch (const std::bad_alloc&) {
    raise_error(ErrorCode::OutOfMemory, "out of memory");
  } catch (const InternalError& error) {
    raise_error(ErrorCode::Internal, error.what());
  } catch (const std::exception& error) {
    raise_error(ErrorCode::Internal, InternalError(error.what()).what());
  }
}

nb::list onnx_operators() {
  nb::list rows;
  for (const OnnxOperator& row : supported_onnx_operators()) {
    rows.append(nb::make_tuple(to_str(row.domain), to_str(row.name), to_str(row.limits)));
  }
  return rows;
}

std::map<std::string, int64_t> sizes_from(nb::handle dict) {
  std::map<std::string, int64_t> sizes;
  for (const auto [name, extent] : nb::cast<nb::dict>(dict))
    sizes[from_str(name)] = nb::cast<int64_t>(extent);
  return sizes;
}

nb::dict dict_of_sizes(const std::map<std::string, int64_t>& sizes) {
  nb::dict dict;
  for (const auto& [name, extent] : sizes) dict[to_str(name)] = extent;
  return dict;
}

std::vector<std::string> words_from(const nb::list& arguments) {
  std::vector<std::string> words;
  for (const nb::handle argument : arguments) words.push_back(from_str(argument));
  return words;
}

/// The keywords of `insitu.compile` for the flags at the start, and how many words those are.
nb::tuple parse_launch(const nb::list& arguments) {
  cli::Request request;
  size_t count = 0;
  try {
    count = parse_launch_flags(words_from(arguments), request);
  } catch (const cli::UsageError& error) {
    fail(ErrorCode::InvalidArgument, "{}", error.what());
  }
  const CompileOptions& options = request.options;
  nb::list variants;
  for (const auto& sizes : options.variants) variants.append(dict_of_sizes(sizes));
  nb::dict keywords;
  keywords["dims"] = dict_of_sizes(options.import.dims);
  keywords["max_dims"] = dict_of_sizes(options.import.max_dims);
  keywords["typical_dims"] = dict_of_sizes(options.typical_dims);
  keywords["variants"] = variants;
  keywords["max_memory"] = options.max_memory ? nb::cast(*options.max_memory) : nb::none();
  keywords["threads"] = options.threads;
  nb::list cpus;
  for (const std::string& name : options.cpus) cpus.append(to_str(name));
  keywords["cpu"] = options.cpus.empty() ? nb::object(to_str(options.cpu)) : nb::object(cpus);
  keywords["opt_level"] = options.opt_level;
  keywords["reuse"] = options.reuse;
  keywords["winograd"] = options.winograd;
  keywords["precision"] = to_str(options.precision);
  keywords["weights"] = to_str(options.weights);
  keywords["ragged"] = options.ragged;
  keywords["sanitize"] = options.sanitize;
  keywords["flush_subnormals"] = request.flush_subnormals;
  keywords["mmap"] = request.mmap;
  keywords["cache"] = request.cache_use == CacheUse::Never ? nb::object(nb::bool_(false))
                      : request.cache_folder.empty()       ? nb::none()
                                                     : nb::object(to_str(request.cache_folder));
  return nb::make_tuple(keywords, count);
}

}  // namespace

OnnxFeed feed_from(nb::handle rows) {
  OnnxFeed feed;
  for (const nb::handle row : rows) {
    auto& ranks = feed[from_str(row[0])];
    if (row[1].is_none()) continue;
    ranks.emplace();
    for (const nb::handle rank : row[1]) ranks->push_back(nb::cast<int64_t>(rank));
  }
  return feed;
}

CompileOptions options_from(nb::handle options) {
  CompileOptions read{.threads = nb::cast<int64_t>(options.attr("threads")),
                      .opt_level = nb::cast<int>(options.attr("opt_level")),
                      .reuse = nb::cast<bool>(options.attr("reuse")),
                      .winograd = nb::cast<bool>(options.attr("winograd")),
                      .precision = from_str(options.attr("precision")),
                      .weights = from_str(options.attr("weights")),
                      .sanitize = nb::cast<bool>(options.attr("sanitize"))};
  if (!options.attr("max_memory").is_none())
    read.max_memory = nb::cast<int64_t>(options.attr("max_memory"));
  read.ragged = nb::cast<bool>(options.attr("ragged"));
  if (nb::isinstance<nb::str>(options.attr("cpu"))) {
    read.cpu = from_str(options.attr("cpu"));
  } else {
    for (const nb::handle name : options.attr("cpu")) add_cpu(read, from_str(name));
  }
  if (const auto formats = nb::cast<nb::bytes>(options.attr("formats")); formats.size() > 0)
    read.formats = read_formats({formats.c_str(), formats.size()});
  read.on_stage = start_stage;
  read.on_warning = warn;
  read.import.entry = from_str(options.attr("entry"));
  read.import.dims = sizes_from(options.attr("dims"));
  read.import.max_dims = sizes_from(options.attr("max_dims"));
  read.typical_dims = sizes_from(options.attr("typical_dims"));
  for (const nb::handle dims : options.attr("variants")) read.variants.push_back(sizes_from(dims));
  for (const nb::handle known : options.attr("known_inputs")) {
    const nb::object array = nb::module_::import_("numpy").attr("array")(known[1], known[2]);
    read.import.known_inputs[from_str(known[0])] = tensor_from(array);
  }
  read.state_dtype = from_str(options.attr("state_dtype"));
  for (const nb::handle name : options.attr("last_position"))
    read.last_position.push_back(from_str(name));
  for (const nb::handle name : options.attr("donate")) read.donate.push_back(from_str(name));
  read.carry_caches = nb::isinstance<nb::str>(options.attr("carry"));
  if (!read.carry_caches) {
    for (const auto [input, output] : nb::cast<nb::dict>(options.attr("carry")))
      read.carry.emplace_back(from_str(input), from_str(output));
  }
  if (!options.attr("passes").is_none()) {
    std::vector<std::string>& passes = read.passes.emplace();
    for (const nb::handle name : options.attr("passes")) passes.push_back(from_str(name));
  }
  return read;
}

NB_MODULE(_core, module) {
  import_numpy();
  watch_process();
  nb::set_leak_warnings(false);
  nb::register_exception_translator(translate_exception);
  module.attr("version") = cli::version();

  module.def("onnx_operators", onnx_operators);
  module.def("parse_launch", parse_launch);
  module.def("run_command",
             [](const nb::list& words) { return cli::run_command(words_from(words)); });
  bind_source(module);
  bind_session(module);
  bind_generation(module);
  bind_narrow(module);
  bind_dlpack(module);
  bind_relax(module);
  bind_tape(module);
}

}  // namespace insitu::python
