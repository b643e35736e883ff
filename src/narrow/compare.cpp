#include "narrow/compare.h"

#include <algorithm>
#include <cmath>
#include <deque>
#include <set>

#include "driver/passes.h"
#include "narrow/distance.h"
#include "support/suggest.h"

namespace insitu::narrow {
namespace {

/// An error grows where it is this many times that of the operands, and where what it gains is at
/// least this share of the most that any value gains.
constexpr double kLeastGrowth = 1.5;
constexpr double kLeastShareOfGrowth = 0.25;
constexpr size_t kMostGrowthShown = 8;

using ValueErrors = std::map<std::string, double>;

CompileOptions plain_options(const CompileOptions& options) {
  CompileOptions plain;
  plain.import = options.import;
  plain.last_position = options.last_position;
  plain.threads = options.threads;
  plain.on_stage = options.on_stage;
  plain.on_warning = options.on_warning;
  return plain;
}

/// A cache that the options keep in float16 is float32 in the plain compile.
Sample with_types_of(const Session& model, Sample sample) {
  for (const Program::Port& input : model.signature().inputs) {
    for (auto& [name, tensor] : sample.inputs) {
      if (name == input.name && tensor.dtype != input.dtype && is_float(tensor.dtype) &&
          is_float(input.dtype))
        tensor = with_float_type(tensor, input.dtype);
    }
  }
  return sample;
}

/// Which values a compile computes from which.
class DataFlow {
 public:
  /// For CompileOptions::on_graph. The last graph that it is shown is the one that runs.
  void learn(std::string_view pass, const Graph& graph) {
    if (pass.empty()) model_values_ = graph.values.size();
    steps_.clear();
    for_each_node(graph.body, [&](const Node& node) {
      ValueIds operands = node.operands;
      for (const Block* block : node.blocks())
        operands.insert(operands.end(), block->results.begin(), block->results.end());
      for (const ValueId result : node.results) {
        const bool is_models = static_cast<size_t>(result.number) < model_values_;
        steps_.push_back({result, graph.values[result].name, is_models, operands, node.sources});
      }
    });
  }

  /// Each value of the model that has an error, with the largest among the nearest such values
  /// before it. What the passes add is passed over, since its name may mean anything.
  std::vector<Comparison::Growth> changes(const ValueErrors& errors) const {
    std::vector<Comparison::Growth> all;
    // For a value that is passed over, this has the nodes since the last that were not.
    std::map<ValueId, Comparison::Growth> reached;
    for (const Step& step : steps_) {
      Comparison::Growth change{step.name};
      for (const ValueId operand : step.operands) {
        change.error_before = std::max(change.error_before, reached[operand].error);
        add_nodes(change, reached[operand].nodes);
      }
      add_nodes(change, step.nodes);
      const auto found = step.is_models ? errors.find(step.name) : errors.end();
      change.error = found == errors.end() ? change.error_before : found->second;
      reached[step.result] =
          found == errors.end() ? change : Comparison::Growth{.error = change.error};
      if (found != errors.end()) all.push_back(std::move(change));
    }
    return all;
  }

 private:
  struct Step {
    ValueId result;
    std::string name;
    bool is_models = false;
    ValueIds operands;
    std::vector<std::string> nodes;
  };

  static void add_nodes(Comparison::Growth& change, const std::vector<std::string>& nodes) {
    for (const std::string& node : nodes) {
      if (std::ranges::count(change.nodes, node) == 0) change.nodes.push_back(node);
    }
  }

  size_t model_values_ = 0;
  std::vector<Step> steps_;
};

/// Options for code that shows each value. Kernels are not grouped, which would hide most values.
CompileOptions showing_values(CompileOptions options) {
  if (!options.passes && options.opt_level > 0) {
    options.passes.emplace();
    for (const Pass& pass : optimization_passes()) options.passes->emplace_back(pass.name);
  }
  if (options.passes) std::erase(*options.passes, "group");
  options.trace = true;
  options.ragged = false;
  options.variants.clear();
  options.max_memory.reset();
  return options;
}

std::vector<Comparison::Growth> changes_of_values(const PinnedSource& source,
                                                  const CompileOptions& options,
                                                  const Sample& sample, bool flush_subnormals) {
  // A value in a loop comes once for each trip.
  std::map<std::string, std::deque<Tensor>> expected;
  const auto keep = [&](const std::string& name, const Tensor& value) {
    expected[name].push_back(value.clone());
  };
  {
    Session plain(source, showing_values(plain_options(options)));
    run_sample(plain, with_types_of(plain, sample), {.observer = keep});
  }
  ValueErrors errors;
  const auto measure = [&](const std::string& name, const Tensor& value) {
    std::deque<Tensor>& waiting = expected[name];
    if (waiting.empty()) return;
    const Tensor& want = waiting.front();
    // A pass may have given the value another shape in just one of the compiles.
    if (want.shape == value.shape && is_float(want.dtype) == is_float(value.dtype))
      errors[name] = std::max(errors[name], relative_error(want, value.clone()));
    waiting.pop_front();
  };
  DataFlow flow;
  CompileOptions shown = showing_values(options);
  shown.on_graph = [&](std::string_view pass, const Graph& graph) { flow.learn(pass, graph); };
  Session model(source, shown);
  run_sample(model, sample, {.observer = measure, .flush_subnormals = flush_subnormals});
  return flow.changes(errors);
}

std::vector<Comparison::Growth> first_growth(std::vector<Comparison::Growth> changes) {
  std::erase_if(changes, [](const Comparison::Growth& change) {
    return change.error <= kLeastGrowth * change.error_before;
  });
  // Independent errors add as squares do.
  const auto gain = [](const Comparison::Growth& change) {
    return std::sqrt(std::pow(change.error, 2) - std::pow(change.error_before, 2));
  };
  double most = 0;
  for (const Comparison::Growth& change : changes) most = std::max(most, gain(change));
  std::erase_if(changes, [&](const Comparison::Growth& change) {
    return gain(change) < kLeastShareOfGrowth * most;
  });
  changes.resize(std::min(changes.size(), kMostGrowthShown));
  return changes;
}

bool has_difference(const Comparison& comparison) {
  return std::ranges::any_of(comparison.outputs,
                             [](const Comparison::Output& output) { return output.error > 0; });
}

}  // namespace

Comparison compare(Session& model, const CompileOptions& options, const Sample& sample,
                   bool flush_subnormals, const CacheSettings& cache) {
  const PinnedSource& source = model.source();
  if (source.format() == PinnedSource::Format::Artifact)
    fail("comparing compiles the model again, so it needs the source, not an artifact");
  Comparison comparison;
  {
    const SampleResult actual = run_sample(model, sample, {.flush_subnormals = flush_subnormals});
    Session plain(source, plain_options(options), cache);
    const SampleResult expected = run_sample(plain, with_types_of(plain, sample));
    const std::vector<Program::Port>& ports = actual.variant->program().signature.outputs;
    for (size_t i = 0; i < ports.size(); ++i) {
      comparison.outputs.push_back(
          {ports[i].name, relative_error(expected.outputs.at(i), actual.outputs[i])});
    }
  }
  if (has_difference(comparison))
    comparison.growth = first_growth(changes_of_values(source, options, sample, flush_subnormals));
  return comparison;
}

std::string spell_comparison(const Comparison& comparison) {
  std::string text = fmt::format("{:>9}  output\n", "error");
  for (const auto& [name, error] : comparison.outputs)
    text += fmt::format("{:9.3g}  {}\n", error, printable(name));
  if (!has_difference(comparison))
    return text + "\nThe outputs are those of the plain float32 compile.\n";
  if (comparison.growth.empty())
    return text + "\nNo single kernel differs, so the difference lies in how they are grouped.\n";
  text += fmt::format("\nIt first grows at these nodes:\n{:>9}  {:>9}  nodes\n", "from", "to");
  for (const auto& [value, nodes, before, error] : comparison.growth) {
    text += fmt::format("{:9.3g}  {:9.3g}  {}, which give {}\n", before, error,
                        printable(list_names(nodes)), printable(value));
  }
  return text;
}

}  // namespace insitu::narrow
