#include "driver/pipeline.h"

#include <algorithm>
#include <cstdlib>
#include <set>

#include "check/bounds.h"
#include "check/checker.h"
#include "check/joins.h"
#include "check/tiles.h"
#include "driver/assemble.h"
#include "driver/decoding.h"
#include "driver/memory_limit.h"
#include "driver/passes.h"
#include "driver/targets.h"
#include "driver/tiles.h"
#include "emit/codegen.h"
#include "emit/link.h"
#include "memory/planner.h"
#include "ragged/joins.h"
#include "relax/import.h"
#include "runtime/executable.h"
#include "support/interruption.h"
#include "support/residency.h"
#include "support/suggest.h"
#include "transform/sliding.h"
#include "tvm/requests.h"

namespace insitu {
namespace {

void announce(const CompileOptions& options, std::string_view stage) {
  allow_interruption();
  if (options.on_stage) options.on_stage(stage);
}

void mark_donated_and_carried(Graph& graph, const CompileOptions& options) {
  const Program::Signature signature = signature_of(graph);
  for (const std::string& name : options.donate) {
    const ValueId input = graph.body.parameters[find_port(signature.inputs, name, "input")];
    if (std::count(graph.donated.begin(), graph.donated.end(), input) == 0) {
      graph.donated.push_back(input);
    }
  }
  const auto pairs = options.carry_caches ? pair_caches(graph, options.carry) : options.carry;
  for (const auto& [input_name, output_name] : pairs) {
    const Carry carry{find_port(signature.inputs, input_name, "input"),
                      find_port(signature.outputs, output_name, "output")};
    const Program::Port& input = signature.inputs[carry.input];
    const Program::Port& output = signature.outputs[carry.output];
    if (input.dtype != output.dtype || input.shape.size() != output.shape.size()) {
      fail("cannot carry '{}', which is {}, into '{}', which is {}", output.name, type_text(output),
           input.name, type_text(input));
    }
    for (const Carry& earlier : graph.carried) {
      if (earlier.input == carry.input || earlier.output == carry.output) {
        fail("'{}' is in two carried pairs",
             earlier.input == carry.input ? input.name : output.name);
      }
    }
    graph.carried.push_back(carry);
    // Both at once would make it a mutated input.
    std::erase(graph.donated, graph.body.parameters[carry.input]);
  }
  find_sliding_state(graph);
}

/// A verdict must hold for every call, but a graph with a guessed branch stands for only some.
void require_no_guess(const Graph& graph) {
  for_each_node(graph.body, [](const Node& node) {
    const auto* requirement = std::get_if<Require>(&node.op);
    if (requirement != nullptr && requirement->message == kOtherBranch) {
      fail_at(node.place, "branches that differ in rank can be run, but not checked");
    }
  });
}

ProductFormat usual_format(const CompileOptions& options) {
  if (options.precision == "int16") return ProductFormat::Int16;
  return options.precision == "int8" ? ProductFormat::Int8 : ProductFormat::Float32;
}

bool chooses_formats(const CompileOptions& options) {
  return usual_format(options) != ProductFormat::Float32 || options.formats.max_error > 0 ||
         options.trial;
}

std::vector<Pass> chosen_passes(const CompileOptions& options) {
  const std::vector<Pass>& all = optimization_passes();
  if (!options.passes && options.opt_level > 0) return all;
  std::vector<std::string> wanted = options.passes.value_or(std::vector<std::string>());
  // These options change the results, so they hold whichever passes run.
  const char* rounding = chooses_formats(options) ? "integer-products" : "round-weights";
  if ((chooses_formats(options) || options.precision != "float32" || !options.weights.empty()) &&
      std::ranges::count(wanted, rounding) == 0)
    wanted.insert(wanted.begin(), {"simplify", "merge", rounding});
  std::vector<std::string> names;
  names.reserve(all.size());
  for (const Pass& pass : all) names.emplace_back(pass.name);
  std::vector<Pass> chosen;
  for (const std::string& name : wanted) {
    const auto found = std::find(names.begin(), names.end(), name);
    if (found == names.end())
      fail("there is no pass named '{}'{}", name, did_you_mean(name, names));
    chosen.push_back(all[found - names.begin()]);
  }
  return chosen;
}

OptimizeOptions optimize_options(const Target& target, const CompileOptions& options) {
  check_number_formats(options);
  return {.target = target,
          .weight_layout = widest_of_family(target, options),
          .winograd = options.winograd,
          .precision = options.precision == "bfloat16" ? DType::BF16 : DType::F32,
          .weight_bits = options.weights.empty() ? 0 : std::stoi(options.weights.substr(3)),
          .usual_format = usual_format(options),
          .trial = options.trial.get()};
}

/// What a pass has read of the model's file need not stay beside the weights that it has made.
void evict_source_pages(const Graph& graph) {
  std::set<std::shared_ptr<void>, std::owner_less<>> owners;
  for (const Value& value : graph.values) {
    if (value.constant && maps_file(value.constant->owner)) owners.insert(value.constant->owner);
  }
  std::ranges::for_each(owners, evict_file_pages);
}

void verify_after(const Pass& pass, const Graph& graph) {
  try {
    verify(graph);
  } catch (const InternalError& error) {
    throw InternalError(fmt::format("after the pass {}: {}", pass.name, error.what()));
  }
}

void check_bounds(Graph& graph, const CompileOptions& options) {
  announce(options, "check-bounds");
  for (const std::string& note : secure_bounds(graph).of_elements) {
    if (options.on_note) options.on_note(note);
  }
}

// A pass may turn a load outside a view into one of another element of its source, and may itself
// be wrong. So the bounds are checked both before the passes and after them.
FormatChoices run_passes(Graph& graph, OptimizeOptions optimize, const CompileOptions& options) {
  FormatChoices formats = options.formats;
  if (chooses_formats(options)) optimize.formats = &formats;
  const bool verifies = std::getenv("INSITU_VERIFY_PASSES") != nullptr;
  const std::vector<Pass> passes = chosen_passes(options);
  check_bounds(graph, options);
  if (options.on_graph) options.on_graph("", graph);
  for (const Pass& pass : passes) {
    announce(options, pass.name);
    pass.run(graph, optimize);
    evict_source_pages(graph);
    if (options.on_graph) options.on_graph(pass.name, graph);
    if (verifies) verify_after(pass, graph);
  }
  if (!passes.empty()) check_bounds(graph, options);
  return formats;
}

Plan schedule_and_plan(Graph graph, const Target& target, const CompileOptions& options) {
  announce(options, "schedule");
  Schedules schedules = schedule_kernels(graph, target);
  announce(options, "check-tiles");
  for (const std::string& note : check_tiles(graph, schedules, target)) {
    if (options.on_note) options.on_note(note);
  }
  announce(options, "plan");
  Plan plan = plan_memory(
      std::move(graph), schedules, copy_scheduler(target),
      {.reuse = options.reuse, .reorder = options.opt_level > 0, .threads = target.threads});
  announce(options, "check");
  check_plan(plan);
  // The sanitizer follows each call's own bytes, and would lose sight of those that are joined.
  if (options.ragged && !options.sanitize) {
    announce(options, "join");
    find_joins(plan, target, [](const tile::Schedule& each) { return !find_tile_fault(each); });
    announce(options, "check-joins");
    check_joins(plan);
  }
  return plan;
}

}  // namespace

Graph read_graph(const ModelSource& source, const CompileOptions& options, ReadFor purpose) {
  announce(options, "read");
  ImportOptions import = options.import;
  import.has_state = options.carry_caches || !options.carry.empty();
  Graph graph = import_source(source, import);
  mark_donated_and_carried(graph, options);
  if (settle_cache_sizes(graph, options.carry_caches, import)) {
    graph = import_source(source, import);
    mark_donated_and_carried(graph, options);
  }
  if (source.format == ModelSource::Format::Relax && purpose == ReadFor::Running) {
    check_requests(graph);
    require_constant_values(graph);
  }
  if (source.format == ModelSource::Format::Relax && purpose == ReadFor::Checking)
    require_no_guess(graph);
  adapt_for_decoding(graph, options);
  return graph;
}

void optimize_graph(Graph& graph, const Target& target, const CompileOptions& options) {
  run_passes(graph, optimize_options(target, options), options);
}

Plan plan_graph(Graph graph, const Target& target, const CompileOptions& options) {
  const Planner planner = [&](Graph unplanned, const OptimizeOptions& optimize) {
    FormatChoices formats = run_passes(unplanned, optimize, options);
    Plan plan = schedule_and_plan(std::move(unplanned), target, options);
    plan.formats = std::move(formats);
    return plan;
  };
  if (!options.max_memory) return planner(std::move(graph), optimize_options(target, options));
  return plan_within(*options.max_memory, graph, optimize_options(target, options), planner);
}

int64_t threads_of(const Plan& plan, const CompileOptions& options) {
  return std::min(resolve_threads(options.threads), most_threads_within(options.max_memory, plan));
}

Lowered lower_plan(const Plan& plan, const CompileOptions& options) {
  announce(options, "lower");
  return lower(plan, {.sanitize = options.sanitize, .trace = options.trace});
}

Program compile_graph(Graph graph, const CompileOptions& options,
                      const std::optional<std::string>& bundle_prefix) {
  const Target target = target_of(options);
  // The tests plan for instructions that the machine lacks, which then take their portable form.
  Target planned = target;
  if (const char* more = std::getenv("INSITU_PLAN_FOR"))
    planned.features += fmt::format(",{}", more);
  const Plan plan = plan_graph(std::move(graph), planned, options);
  const Lowered lowered = lower_plan(plan, options);
  announce(options, "emit");
  const std::vector<std::string> objects =
      emit_objects(*lowered.module, target, bundle_prefix.value_or(""));
  evict_code_generator(*lowered.module);
  announce(options, "link");
  std::string code =
      link_objects(objects, bundle_prefix ? LinkOutput::Relocatable : LinkOutput::SharedObject);
  evict_code_generator(*lowered.module);
  announce(options, "assemble");
  return assemble_program(plan, lowered, std::move(code), target, options);
}

}  // namespace insitu
