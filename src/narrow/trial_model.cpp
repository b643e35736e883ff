#include "narrow/trial_model.h"

#include <algorithm>

#include "driver/pipeline.h"
#include "narrow/distance.h"

namespace insitu::narrow {
namespace {

/// Roughly what a byte of traffic and a launch cost, in floating-point operations.
constexpr double kWorkForByte = 2;
constexpr double kWorkForLaunch = 1e5;
/// Where the samples cannot show the error, int16 is trusted to stay within this.
constexpr double kUsualInt16Error = 1e-3;

/// The same model, which also declares the trial's input.
PinnedSource with_trial_input(const PinnedSource& source) {
  if (source.format() != PinnedSource::Format::Onnx) return source;
  PinnedSource::Parts parts = source.parts();
  parts.interface.inputs.push_back(
      {FormatTrial::kInput, "tensor", "uint8", true, {{.extent = FormatTrial::kMostProducts}}});
  return PinnedSource(std::move(parts));
}

/// The options that decide the model's results, for code that runs here.
CompileOptions trial_options(const CompileOptions& given, std::shared_ptr<FormatTrial> trial) {
  CompileOptions options = given;
  options.trial = std::move(trial);
  options.triple = {};
  options.cpu = {};
  options.cpus.clear();
  options.ragged = false;
  options.variants.clear();
  options.max_memory.reset();
  options.sanitize = false;
  options.on_graph = {};
  options.on_note = {};
  if (given.on_stage) {
    options.on_stage = [show = given.on_stage](std::string_view stage) {
      show(fmt::format("search: {}", stage));
    };
  }
  return options;
}

double rows_at(const FormatTrial::Use& use, const std::map<std::string, int64_t>& sizes) {
  bool is_known = true;
  const int64_t rows = evaluate(use.rows, [&](const AtomNode& size) {
    const auto found = sizes.find(size.name);
    is_known = is_known && found != sizes.end();
    return is_known ? found->second : 1;
  });
  return static_cast<double>(is_known ? rows : use.typical_rows);
}

}  // namespace

TrialModel::TrialModel(const PinnedSource& source, const CompileOptions& options,
                       std::span<const Sample> samples)
    : options_(options),
      samples_(samples),
      trial_(std::make_shared<FormatTrial>()),
      session_(with_trial_input(source), trial_options(options, trial_)) {
  for (size_t sample = 0; sample < samples.size(); ++sample)
    baselines_.push_back(baseline_of(sample));
}

SampleResult TrialModel::call(const Mix& mix, size_t sample, const CallOptions& options) {
  if (options_.on_stage) options_.on_stage(fmt::format("search: call {}", ++calls_));
  const Tensor formats = Tensor::allocate(DType::U8, {FormatTrial::kMostProducts});
  auto* first = reinterpret_cast<ProductFormat*>(formats.data);
  std::fill_n(first, FormatTrial::kMostProducts, ProductFormat::Float32);
  std::ranges::copy(mix, first);
  Sample with_formats = samples_[sample];
  with_formats.inputs.emplace_back(FormatTrial::kInput, formats);
  return run_sample(session_, with_formats, options);
}

TrialModel::Baseline TrialModel::baseline_of(size_t sample) {
  std::vector<StepProfile> profile;
  std::vector<int64_t> sizes;
  SampleResult result;
  try {
    result = call({}, sample, {.profile = &profile, .sizes = &sizes});
  } catch (const Error& error) {
    throw fault_of_sample(samples_[sample], error);
  }
  const Program& program = result.variant->program();
  Baseline baseline{std::move(result.outputs)};
  baseline.sizes = options_.import.dims;
  for (size_t i = 0; i < sizes.size(); ++i) baseline.sizes[program.sizes[i].name] = sizes[i];
  // A variant has no symbol for a size that it fixes, but the first program's rows may name one.
  for (const Program::Port& input : session_.signature().inputs) {
    for (const auto& [name, tensor] : samples_[sample].inputs) {
      if (name != input.name || tensor.shape.size() != input.shape.size()) continue;
      for (size_t d = 0; d < input.shape.size(); ++d)
        baseline.sizes.emplace(input.shape[d].text, tensor.shape[d]);
    }
  }
  // Work is counted and not timed, so that the search gives the same result every time.
  for (size_t i = 0; i < std::min(profile.size(), program.steps.size()); ++i) {
    const Program::Step& step = program.steps[i];
    if (profile[i].launches > 0) baseline.nodes.insert(step.sources.begin(), step.sources.end());
    baseline.work += static_cast<double>(profile[i].launches) *
                     (static_cast<double>(step.flops.evaluate(sizes)) + kWorkForLaunch +
                      kWorkForByte * static_cast<double>(step.bytes.evaluate(sizes)));
  }
  return baseline;
}

double TrialModel::error_of(const Mix& mix, size_t sample) {
  std::vector<Tensor> outputs;
  try {
    outputs = call(mix, sample).outputs;
  } catch (const Error& error) {
    // The sample ran in float32, so rounding has led to an index or a size that is out of range.
    if (error.code() != ErrorCode::InvalidArgument && error.code() != ErrorCode::Failed) throw;
  }
  const std::vector<Tensor>& expected = baselines_[sample].outputs;
  if (outputs.size() != expected.size()) return std::numeric_limits<double>::infinity();
  double largest = 0;
  for (size_t i = 0; i < outputs.size(); ++i)
    largest = std::max(largest, relative_error(expected[i], outputs[i]));
  return largest;
}

double TrialModel::time_of(const FormatTrial::Product& product, ProductFormat format,
                           const ProductSpeeds& speeds) const {
  double cycles = 0;
  for (const Baseline& baseline : baselines_) {
    if (!baseline.nodes.contains(product.choice.node)) continue;
    for (const FormatTrial::Use& use : product.uses)
      cycles += speeds.cycles(use, rows_at(use, baseline.sizes), format);
  }
  return cycles;
}

bool TrialModel::has_float_output() const {
  return std::ranges::any_of(baselines_[0].outputs,
                             [](const Tensor& output) { return is_float(output.dtype); });
}

// If none of n labels changes, the share that would is probably below 3 / n. Half of the samples
// judge the result.
bool TrialModel::has_enough_labels(double error) const {
  double labels = 0;
  for (const Baseline& baseline : baselines_) {
    for (const Tensor& output : baseline.outputs)
      labels += static_cast<double>(output.element_count());
  }
  return labels / 2 * error >= 3;
}

SearchProblem TrialModel::problem(double max_error) {
  SearchProblem problem{.max_error = max_error,
                        .formats = {FormatTrial::kFormats.begin(), FormatTrial::kFormats.end()}};
  problem.shows_any_rounding = has_float_output();
  if (!problem.shows_any_rounding && !has_enough_labels(max_error)) {
    std::erase_if(problem.formats, [&](ProductFormat format) {
      return format != ProductFormat::Int16 || max_error < kUsualInt16Error;
    });
  }
  const ProductSpeeds speeds(target_of(options_), products(), options_.winograd);
  std::map<std::pair<int64_t, int64_t>, int64_t> kinds;
  for (const FormatTrial::Product& product : products()) {
    SearchProblem::Product& entry = problem.products.emplace_back();
    entry.float_time = time_of(product, ProductFormat::Float32, speeds);
    for (const ProductFormat format : problem.formats)
      entry.savings.push_back(entry.float_time - time_of(product, format, speeds));
    const FormatTrial::Use& use = product.uses[0];
    entry.kind = kinds.try_emplace({use.depth, use.columns}, std::ssize(kinds)).first->second;
  }
  for (const Baseline& baseline : baselines_) problem.sample_work.push_back(baseline.work);
  problem.error = [this](const Mix& mix, size_t sample) { return error_of(mix, sample); };
  return problem;
}

}  // namespace insitu::narrow
