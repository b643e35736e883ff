#include "cli/passes.h"

#include <algorithm>
#include <utility>

#include "cli/request.h"
#include "cli/terminal.h"
#include "driver/passes.h"
#include "support/suggest.h"

namespace insitu::cli {

void require_pass(const std::string& name) {
  std::vector<std::string> known = {"legalize", "inplace"};
  for (const Pass& pass : optimization_passes()) {
    if (std::ranges::count(known, pass.name) == 0) known.emplace_back(pass.name);
  }
  if (std::ranges::count(known, name) > 0) return;
  throw UsageError(fmt::format("there is no pass named '{}'; there are {}{}", name,
                               list_names(known), did_you_mean(name, known)));
}

PassPrinter::PassPrinter(std::vector<std::string> wanted) : wanted_(std::move(wanted)) {
  for (const std::string& name : wanted_) {
    if (name != "all") require_pass(name);
  }
}

void PassPrinter::show(std::string_view pass, const std::string& text) {
  const bool has_changed = std::exchange(previous_, text) != text;
  const auto is_wanted = [&](std::string_view name) {
    return std::ranges::count(wanted_, name) > 0;
  };
  if (!pass.empty() && (is_wanted(pass) || (has_changed && is_wanted("all"))))
    print_aside(fmt::format("# after {}\n{}", pass, text));
}

}  // namespace insitu::cli
