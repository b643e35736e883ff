#include "session/session.h"

#include <algorithm>
#include <deque>

#include "driver/pipeline.h"
#include "python/bindings.h"
#include "report/report.h"
#include "runtime/random.h"
#include "session/cache_folder.h"
#include "session/interpret.h"

namespace insitu::python {
namespace {

nb::tuple tuple_of(std::span<const int64_t> numbers) {
  nb::list list;
  for (const int64_t number : numbers) list.append(number);
  return nb::tuple(list);
}

nb::list describe_ports(const std::vector<Program::Port>& ports) {
  nb::list rows;
  for (const Program::Port& port : ports) {
    nb::list shape;
    for (const Program::Dimension& dimension : port.shape) {
      shape.append(dimension.extent >= 0 ? nb::cast(dimension.extent) : to_str(dimension.text));
    }
    rows.append(nb::make_tuple(to_str(port.name), to_str(to_string(port.dtype)), nb::tuple(shape),
                               port.carry >= 0));
  }
  return rows;
}

/// A result that NumPy cannot hold must fail its call before that changes a state.
void require_numpy_types(const Session& model) {
  for (const Program::Port& output : model.signature().outputs) {
    if (output.dtype == DType::BF16 && output.carry < 0)
      to_array(Tensor::allocate(output.dtype, {}));
  }
}

/// RunOptions.terminate, which one thread sets while another's call reads it.
struct Flag {
  std::atomic<bool> is_set = false;
};

/// Offers the call each of the caller's buffers that generated code may write directly.
std::vector<Tensor> outputs_over(const Session& model, std::span<const Argument> buffers,
                                 std::span<const Argument> arguments) {
  const std::vector<Program::Port>& ports = model.signature().outputs;
  // A variant that is compiled later may have other outputs than those declared.
  if (buffers.empty() || !model.is_compiled()) return {};
  std::vector<Tensor> outputs(ports.size());
  for (const Argument& buffer : buffers) {
    const std::span<const std::byte> bytes = buffer.footprint();
    const auto overlaps = [&](const Argument& other) {
      return &other != &buffer && overlap(bytes, other.footprint());
    };
    const size_t i = find_port(ports, buffer.name, "output");
    if (buffer.dtype == ports[i].dtype && buffer.writable && buffer.is_native() &&
        ports[i].carry < 0 && std::none_of(arguments.begin(), arguments.end(), overlaps) &&
        std::none_of(buffers.begin(), buffers.end(), overlaps)) {
      outputs[i] =
          Tensor::over(buffer.dtype, {buffer.shape.begin(), buffer.shape.end()}, buffer.data);
    }
  }
  return outputs;
}

/// An output that was written into its array in `buffers` is given as that array.
nb::dict run_model(Session& model, const nb::dict& inputs, nb::handle rows, State* state,
                   bool poison, bool flush, const Flag* terminate, const nb::dict& buffers) {
  const Arguments arguments(inputs);
  const Arguments offered(buffers);
  const OnnxFeed feed = feed_from(rows);
  if (state != nullptr) require_numpy_types(model);
  std::vector<Tensor> outputs;
  if (feed.empty()) outputs = outputs_over(model, offered.span(), arguments.span());
  const std::shared_ptr<const Executable> ran = without_gil([&] {
    return model.run(arguments.span(), outputs,
                     {.state = state,
                      .poison = poison,
                      .flush_subnormals = flush,
                      .terminate = terminate != nullptr ? &terminate->is_set : nullptr},
                     feed);
  });
  nb::dict named;
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (outputs[i].data == nullptr) continue;
    const nb::str name = to_str(ran->program().signature.outputs[i].name);
    const bool is_callers = !outputs[i].owner && buffers.contains(name);
    named[name] = is_callers ? nb::object(buffers[name]) : to_array(outputs[i]);
  }
  return named;
}

/// Each row is a call's inputs, its feed and its state.
nb::list run_many(Session& model, const nb::list& rows, bool poison, bool flush) {
  std::deque<Arguments> arguments;
  std::vector<OnnxFeed> feeds;
  std::vector<BatchedCall> calls;
  for (const nb::handle row : rows) {
    try {
      arguments.emplace_back(nb::cast<nb::dict>(row[0]));
    } catch (const Error& error) {
      throw BatchError(calls.size(), error);
    }
    feeds.push_back(feed_from(row[1]));
    State* state = row[2].is_none() ? nullptr : nb::cast<State*>(row[2]);
    if (state != nullptr) require_numpy_types(model);
    calls.push_back(
        {arguments.back().span(), {.state = state, .poison = poison, .flush_subnormals = flush}});
  }
  without_gil([&] { model.run_many(calls, feeds); });
  nb::list results;
  for (const BatchedCall& each : calls) {
    nb::dict named;
    for (size_t i = 0; i < each.outputs.size(); ++i) {
      if (each.outputs[i].data != nullptr)
        named[to_str(each.variant->program().signature.outputs[i].name)] =
            to_array(each.outputs[i]);
    }
    results.append(named);
  }
  return results;
}

/// Rows of name, address, strides and contents, and the outputs, which keep their addresses taken.
nb::tuple trace_model(Session& model, const nb::dict& inputs, nb::handle rows_fed, State* state,
                      bool poison, bool flush) {
  struct Seen {
    std::string name;
    Tensor place;
    Tensor contents;
  };
  const Arguments arguments(inputs);
  const OnnxFeed feed = feed_from(rows_fed);
  std::vector<Seen> seen;
  std::vector<Tensor> outputs;
  const auto observer = [&](const std::string& name, const Tensor& value) {
    seen.push_back({name, value, value.clone()});
  };
  without_gil([&] {
    model.traced()->run(
        arguments.span(), outputs,
        {.state = state, .poison = poison, .observer = observer, .flush_subnormals = flush}, feed);
  });
  nb::list rows;
  for (const Seen& value : seen) {
    rows.append(nb::make_tuple(to_str(value.name), reinterpret_cast<uintptr_t>(value.place.data),
                               tuple_of(value.place.strides), to_array(value.contents)));
  }
  nb::list held;
  for (const Tensor& output : outputs) {
    if (output.data != nullptr) held.append(to_array(output));
  }
  return nb::make_tuple(rows, held);
}

/// Makes a call, and gives the description of the variant that ran, its threads and the sizes that
/// it found.
nb::tuple describe_call(Session& model, const nb::dict& inputs, nb::handle rows) {
  const Arguments arguments(inputs);
  const OnnxFeed feed = feed_from(rows);
  std::vector<int64_t> sizes;
  std::vector<Tensor> outputs;
  const std::shared_ptr<const Executable> ran =
      without_gil([&] { return model.run(arguments.span(), outputs, {.sizes = &sizes}, feed); });
  nb::dict named;
  for (size_t i = 0; i < sizes.size(); ++i) named[to_str(ran->program().sizes[i].name)] = sizes[i];
  const std::string_view text = ran->program().description.view;
  return nb::make_tuple(nb::bytes(text.data(), text.size()), ran->threads(), named);
}

nb::str explain_description(std::string_view description, int64_t threads, nb::handle format,
                            const nb::dict& at, nb::handle title) {
  using Format = ExplainOptions::Format;
  const std::string kind = from_str(format);
  ExplainOptions options{
      .format = kind == "json" ? Format::Json : (kind == "html" ? Format::Html : Format::Text),
      .threads = threads,
      .title = from_str(title)};
  for (const auto [name, extent] : at) options.at[from_str(name)] = nb::cast<int64_t>(extent);
  return to_str(without_gil([&] { return explain(description, options); }));
}

nb::tuple describe_source(const PinnedSource& source, nb::handle python_options) {
  const CompileOptions options = options_from(python_options);
  const Target target = target_of(options);
  const auto [description, threads] = without_gil([&] {
    const Plan plan = plan_graph(read_graph(source.read(), options), target, options);
    return std::pair(describe(plan), threads_of(plan, options));
  });
  return nb::make_tuple(nb::bytes(description.data(), description.size()), threads);
}

nb::dict interpret_from_python(const PinnedSource& source, nb::handle python_options,
                               const nb::dict& inputs, nb::handle rows) {
  const CompileOptions options = options_from(python_options);
  const OnnxFeed feed = feed_from(rows);
  const Arguments arguments(inputs);
  nb::dict named;
  for (const auto& [name, tensor] : without_gil([&] {
         return interpret_source(Reading(source, feed).get(), options, arguments.span());
       })) {
    named[to_str(name)] = to_array(tensor);
  }
  return named;
}

/// `cache` is `compile`'s: None, a flag or a path.
nb::str cache_folder_for(nb::handle cache) {
  if (nb::isinstance<nb::str>(cache))
    return to_str(choose_cache_folder(CacheUse::Always, from_str(cache)));
  return to_str(choose_cache_folder(cache.is_none()         ? CacheUse::Default
                                    : nb::cast<bool>(cache) ? CacheUse::Always
                                                            : CacheUse::Never));
}

void construct_session(Session* self, const PinnedSource& source, nb::handle python_options,
                       nb::handle cache_folder, bool mmap) {
  const CompileOptions options = options_from(python_options);
  const CacheSettings cache{from_str(cache_folder), mmap};
  without_gil([&] { new (self) Session(source, options, cache); });
}

/// `compiled` is an artifact that the same source and options gave earlier.
void restore_session(Session* self, const PinnedSource& source, nb::handle python_options,
                     const PinnedSource& compiled) {
  const CompileOptions options = options_from(python_options);
  without_gil([&] { new (self) Session(source, options, compiled.parts().variants); });
}

void bind_state(nb::module_& module) {
  nb::class_<State>(module, "State")
      .def("__init__",
           [](State* self, const Session& model) { new (self) State(model.executable()); })
      .def("restore",
           [](State& state, const nb::dict& arrays) { state.restore(Arguments(arrays).span()); })
      .def("read",
           [](State& state, nb::handle name) { return to_array(state.read(from_str(name))); })
      .def(
          "clone", [](State& state) { return state.clone().release(); },
          nb::rv_policy::take_ownership)
      .def("can_rewind_to", &State::can_rewind_to)
      .def("rewind", &State::rewind)
      .def_prop_ro("used_bytes", &State::used_bytes)
      .def_prop_ro("length", &State::length)
      .def_prop_ro("storage_bytes", &State::storage_bytes);
}

}  // namespace

void bind_session(nb::module_& module) {
  using nb::arg;
  nb::class_<Session>(module, "Session")
      .def("__init__", construct_session)
      .def("__init__", restore_session)
      .def_prop_ro("inputs", [](const Session& m) { return describe_ports(m.signature().inputs); })
      .def_prop_ro("outputs",
                   [](const Session& m) { return describe_ports(m.signature().outputs); })
      .def_prop_ro("is_compiled", &Session::is_compiled)
      .def_prop_ro("threads", [](const Session& model) { return model.executable()->threads(); })
      .def_prop_ro("description",
                   [](const Session& model) {
                     const std::string_view text =
                         model.fullest().executable()->program().description.view;
                     return nb::bytes(text.data(), text.size());
                   })
      .def("run", run_model, arg(), arg(), arg().none(), arg(), arg(), arg().none(), arg())
      .def("run_many", run_many)
      .def("describe_call", describe_call)
      .def("trace", trace_model, arg(), arg(), arg().none(), arg(), arg())
      .def("save",
           [](const Session& model, nb::handle python_path) {
             const std::string path = from_str(python_path);
             without_gil([&] { model.save(path); });
           })
      .def("to_bytes", [](const Session& model) {
        return artifact_bytes(model.source().interface(), model.variants()->programs());
      });
  bind_state(module);
  nb::class_<Flag>(module, "Flag")
      .def(nb::init<>())
      .def_prop_rw(
          "is_set", [](const Flag& flag) { return flag.is_set.load(); },
          [](Flag& flag, bool value) { flag.is_set = value; });
  module.def("describe", describe_source);
  module.def("explain", [](const nb::bytes& description, int64_t threads, nb::handle format,
                           const nb::dict& at, nb::handle title) {
    return explain_description({description.c_str(), description.size()}, threads, format, at,
                               title);
  });
  module.def("interpret", interpret_from_python);
  module.def("cache_folder", cache_folder_for, arg().none());
  module.def("set_seed", set_seed);
}

}  // namespace insitu::python
