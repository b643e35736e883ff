#include "cli/profile.h"

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>

#include "cli/terminal.h"
#include "support/suggest.h"

namespace insitu::cli {
namespace {

/// The kernels whose main operator is `label`.
struct Kind {
  std::string label;
  int64_t kernels = 0;
  Work work;
};

std::vector<Kind> totals_by_kind(const std::vector<KernelTime>& kernels) {
  std::map<std::string, Kind> by_label;
  for (const auto& [step, work] : kernels) {
    Kind& kind = by_label.try_emplace(step->label, Kind{step->label}).first->second;
    ++kind.kernels;
    kind.work.seconds += work.seconds;
    kind.work.flops += work.flops;
    kind.work.bytes += work.bytes;
    kind.work.launches += work.launches;
  }
  std::vector<Kind> kinds;
  kinds.reserve(by_label.size());
  for (const auto& [label, kind] : by_label) kinds.push_back(kind);
  std::stable_sort(kinds.begin(), kinds.end(),
                   [](const Kind& a, const Kind& b) { return a.work.seconds > b.work.seconds; });
  return kinds;
}

void add_work(nlohmann::ordered_json& row, const Work& work) {
  row["seconds"] = work.seconds;
  row["flops"] = work.flops;
  row["bytes"] = work.bytes;
  row["launches"] = work.launches;
}

std::string table_heading(const char* last) {
  return fmt::format("\n{:>11} {:>6} {:>8} {:>7}  {}\n", "time", "share", "GFLOP/s", "GB/s", last);
}

std::string table_row(const Work& work, double total_seconds, const std::string& name) {
  return fmt::format("{:>11} {:5.1f}% {:8.1f} {:7.1f}  {}\n", format_seconds(work.seconds),
                     100 * work.seconds / total_seconds, work.flops / work.seconds / 1e9,
                     work.bytes / work.seconds / 1e9, printable(name));
}

std::string kernel_title(const Program::Step& step) {
  constexpr size_t kMostSourcesShown = 4;
  std::string title = fmt::format("{} ({})", step.name, step.label);
  const size_t count = step.sources.size();
  for (size_t i = 0; i < std::min(count, kMostSourcesShown); ++i) {
    title += (i == 0 ? " from " : ", ") + step.sources[i];
  }
  if (count > kMostSourcesShown) title += fmt::format(" and {} more", count - kMostSourcesShown);
  return title;
}

}  // namespace

std::vector<KernelTime> kernel_times(const Program& program, std::span<const StepProfile> profile,
                                     size_t calls, std::span<const int64_t> sizes) {
  std::vector<KernelTime> kernels;
  for (size_t i = 0; i < profile.size(); ++i) {
    if (profile[i].runs == 0) continue;
    const Program::Step& step = program.steps[i];
    // In a loop or a branch, a kernel does not run once in each call.
    const double runs = static_cast<double>(profile[i].runs) / static_cast<double>(calls);
    kernels.push_back({&step,
                       {profile[i].seconds / static_cast<double>(calls),
                        runs * static_cast<double>(step.flops.evaluate(sizes)),
                        runs * static_cast<double>(step.bytes.evaluate(sizes)),
                        static_cast<double>(profile[i].launches) / static_cast<double>(calls)}});
  }
  return kernels;
}

void add_profile(nlohmann::ordered_json& object, const std::vector<KernelTime>& kernels) {
  for (const auto& [step, work] : kernels) {
    nlohmann::ordered_json& row = object["kernels"].emplace_back();
    row["name"] = step->name;
    row["label"] = step->label;
    row["sources"] = step->sources;
    add_work(row, work);
  }
  for (const Kind& kind : totals_by_kind(kernels)) {
    nlohmann::ordered_json& row = object["kinds"].emplace_back();
    row["label"] = kind.label;
    row["kernels"] = kind.kernels;
    add_work(row, kind.work);
  }
}

std::string profile_as_text(const std::vector<KernelTime>& kernels) {
  if (kernels.empty()) return "";
  double total = 0;
  double launches = 0;
  for (const KernelTime& kernel : kernels) {
    total += kernel.work.seconds;
    launches += kernel.work.launches;
  }
  std::string text = table_heading("kernel");
  for (const auto& [step, work] : kernels) text += table_row(work, total, kernel_title(*step));
  text += table_heading("kind (kernels)");
  for (const Kind& kind : totals_by_kind(kernels)) {
    text += table_row(kind.work, total, fmt::format("{} ({})", kind.label, kind.kernels));
  }
  return text + fmt::format("{:>11} in {} kernels, with {:.0f} launches of threads\n",
                            format_seconds(total), kernels.size(), launches);
}

}  // namespace insitu::cli
