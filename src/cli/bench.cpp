#include "cli/bench.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "cli/profile.h"
#include "cli/terminal.h"

namespace insitu::cli {
namespace {

struct Measurement {
  double setup_seconds = 0;
  std::vector<double> seconds;  ///< Of each call, sorted.
  int64_t threads = 0;
  int64_t arena_bytes = 0;
  int64_t weight_bytes = 0;
  int64_t output_bytes = 0;
  std::vector<KernelTime> kernels;

  double quantile(double share) const {
    return seconds[static_cast<size_t>(share * static_cast<double>(seconds.size() - 1))];
  }
};

std::vector<double> time_calls(Caller& caller, const Request& request, const CallOptions& options) {
  constexpr size_t kLeastCalls = 5;
  constexpr size_t kMostCalls = 1'000'000;
  std::vector<double> seconds;
  const Stopwatch watch;
  const auto enough = [&] {
    if (request.repeat > 0) return std::ssize(seconds) == request.repeat;
    return seconds.size() == kMostCalls ||
           (seconds.size() >= kLeastCalls && watch.seconds() >= request.seconds);
  };
  while (!enough()) seconds.push_back(caller.call(options));
  std::sort(seconds.begin(), seconds.end());
  return seconds;
}

Measurement measure(Caller& caller, const Request& request) {
  CallOptions options{.flush_subnormals = request.flush_subnormals};
  const Stopwatch warm_up;
  do {
    caller.call(options);
  } while (request.repeat == 0 && warm_up.seconds() < request.seconds / 10);

  const Executable& executable = caller.executable();
  Measurement measured{.seconds = time_calls(caller, request, options),
                       .threads = executable.threads()};
  std::vector<int64_t> sizes;
  {
    Call sizing(executable, options);
    const std::vector<Argument> arguments = caller.arguments();
    for (size_t i = 0; i < arguments.size(); ++i) sizing.bind(i, arguments[i]);
    sizing.prepare();
    measured.arena_bytes = sizing.workspace_bytes();
    sizes.assign(sizing.sizes().begin(), sizing.sizes().end());
  }
  for (const Bytes& weight : executable.program().constants) {
    measured.weight_bytes += std::ssize(weight.view);
  }
  for (const auto& [name, tensor] : caller.results()) measured.output_bytes += tensor.byte_count();
  if (request.profile) {
    std::vector<StepProfile> profile;
    options.profile = &profile;
    const size_t calls = time_calls(caller, request, options).size();
    measured.kernels = kernel_times(executable.program(), profile, calls, sizes);
  }
  return measured;
}

std::string measurement_as_json(const Measurement& measured) {
  nlohmann::ordered_json object;
  object["median_seconds"] = measured.quantile(0.5);
  object["min_seconds"] = measured.quantile(0);
  object["p90_seconds"] = measured.quantile(0.9);
  object["calls"] = measured.seconds.size();
  object["threads"] = measured.threads;
  object["setup_seconds"] = measured.setup_seconds;
  object["arena_bytes"] = measured.arena_bytes;
  object["weight_bytes"] = measured.weight_bytes;
  object["output_bytes"] = measured.output_bytes;
  add_profile(object, measured.kernels);
  return object.dump(2, ' ', true, nlohmann::json::error_handler_t::replace);
}

std::string measurement_as_text(const Measurement& measured) {
  std::string text = fmt::format(
      "latency  {} median, {} least, {} at 90% ({} calls, {} threads)\n"
      "arena    {}\nweights  {}\noutputs  {}\nset-up   {}\n",
      format_seconds(measured.quantile(0.5)), format_seconds(measured.quantile(0)),
      format_seconds(measured.quantile(0.9)), measured.seconds.size(), measured.threads,
      format_bytes(measured.arena_bytes), format_bytes(measured.weight_bytes),
      format_bytes(measured.output_bytes), format_seconds(measured.setup_seconds));
  return text + profile_as_text(measured.kernels);
}

}  // namespace

void bench(Caller& caller, const Request& request, double setup_seconds) {
  Measurement measured = measure(caller, request);
  measured.setup_seconds = setup_seconds;
  print(request.json ? measurement_as_json(measured) : measurement_as_text(measured));
}

}  // namespace insitu::cli
