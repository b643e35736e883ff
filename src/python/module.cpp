#include <unistd.h>

#include "cli/command.h"
#include "onnx/import.h"
#include "python/bindings.h"
#include "runtime/host.h"
#include "support/suggest.h"

namespace insitu::python {
namespace {

void raise_as(const char* type, const std::string& message) {
  PyErr_SetObject(nb::module_::import_("insitu._errors").attr(type).ptr(),
                  to_str(printable(message, true)).ptr());
}

void translate_exception(const std::exception_ptr& thrown, void* /*unused*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const UnsafeError& error) {
    raise_as("UnsafeError", error.what());
  } catch (const Error& error) {
    raise_as("Error", error.what());
  } catch (const std::bad_alloc&) {
    raise_as("Error", "out of memory");
  } catch (const InternalError& error) {
    raise_as("InternalError", error.what());
  } catch (const std::exception& error) {
    raise_as("InternalError", InternalError(error.what()).what());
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

int run_command_from_python(const nb::list& arguments) {
  std::vector<std::string> words;
  for (const nb::handle argument : arguments) words.push_back(from_str(argument));
  return cli::run_command(words);
}

}  // namespace

void attend_to_user() {
  show_progress();
  // Python handles signals on its main thread alone, so the others need not wait for the GIL.
  if (gettid() != getpid()) return;
  const nb::gil_scoped_acquire gil;
  if (PyErr_CheckSignals() != 0) throw nb::python_error();
}

CompileOptions options_from(nb::handle options) {
  CompileOptions read{.threads = nb::cast<int64_t>(options.attr("threads")),
                      .cpu = from_str(options.attr("cpu")),
                      .opt_level = nb::cast<int>(options.attr("opt_level")),
                      .reuse = nb::cast<bool>(options.attr("reuse")),
                      .winograd = nb::cast<bool>(options.attr("winograd")),
                      .precision = from_str(options.attr("precision")),
                      .weights = from_str(options.attr("weights")),
                      .sanitize = nb::cast<bool>(options.attr("sanitize"))};
  if (!options.attr("max_memory").is_none())
    read.max_memory = nb::cast<int64_t>(options.attr("max_memory"));
  read.on_stage = start_stage;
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
  nb::set_leak_warnings(false);
  nb::register_exception_translator(translate_exception);
  module.attr("version") = cli::version();

  module.def("describe_host", [] { return to_str(describe_host()); });
  module.def("onnx_operators", onnx_operators);
  module.def("run_command", run_command_from_python);
  bind_source(module);
  bind_model(module);
  bind_dlpack(module);
  bind_relax(module);
  bind_tape(module);
}

}  // namespace insitu::python
