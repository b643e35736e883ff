#include "python/progress.h"

#include <fmt/core.h>
#include <unistd.h>

#include <optional>
#include <string>

#include "cli/terminal.h"
#include "support/file.h"

namespace insitu::python {
namespace {

constexpr double kQuietSeconds = 2;

struct Compile {
  cli::Stopwatch clock;
  std::string stage;
  bool is_showing = false;
};

thread_local std::optional<Compile> current;

void finish() {
  if (current && current->is_showing) write_all(STDERR_FILENO, "\r\x1b[K");
  current.reset();
}

}  // namespace

void start_stage(std::string_view stage) {
  // The last stage is short, and a call may follow it in the same scope.
  if (stage == "load") return finish();
  if (!current) current.emplace();
  current->stage = stage;
  show_progress();
}

void show_progress() {
  if (!current || current->clock.seconds() < kQuietSeconds || !cli::is_capable_terminal()) return;
  write_all(STDERR_FILENO, fmt::format("\rinsitu is compiling a model: {} ({:.1f} s)\x1b[K",
                                       current->stage, current->clock.seconds()));
  current->is_showing = true;
}

ProgressScope::~ProgressScope() { finish(); }

}  // namespace insitu::python
