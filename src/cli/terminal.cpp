#include "cli/terminal.h"

#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "support/error.h"
#include "support/file.h"
#include "support/suggest.h"

namespace insitu::cli {
namespace {

bool progress_is_showing = false;

void erase_progress() {
  if (std::exchange(progress_is_showing, false)) write_all(STDERR_FILENO, "\r\x1b[K");
}

void print_message(std::string_view where, std::string_view kind, int colour,
                   std::string_view message) {
  const char* no_colour = std::getenv("NO_COLOR");
  const std::string label = is_capable_terminal() && (no_colour == nullptr || *no_colour == '\0')
                                ? fmt::format("\x1b[1;{}m{}:\x1b[0m", colour, kind)
                                : fmt::format("{}:", kind);
  erase_progress();
  write_all(STDERR_FILENO, fmt::format("{}: {} {}\n", where.empty() ? "insitu" : printable(where),
                                       label, printable(message, true)));
}

}  // namespace

bool is_capable_terminal() {
  const char* term = std::getenv("TERM");
  return isatty(STDERR_FILENO) != 0 && (term == nullptr || std::strcmp(term, "dumb") != 0);
}

void print(std::string_view text) {
  erase_progress();
  std::string shown;
  // Assembly is laid out with tabs.
  for (size_t tab = 0; (tab = text.find('\t')) != std::string_view::npos;) {
    shown += printable(text.substr(0, tab), true) + '\t';
    text.remove_prefix(tab + 1);
  }
  shown += printable(text, true);
  if (!shown.empty() && shown.back() != '\n') shown += '\n';
  if (!write_all(STDOUT_FILENO, shown)) fail("cannot write the output: {}", std::strerror(errno));
}

void print_error(std::string_view where, std::string_view message) {
  print_message(where, "error", 31, message);
}

void print_aside(std::string_view text) {
  erase_progress();
  write_all(STDERR_FILENO, printable(text, true));
}

void print_warning(std::string_view where, std::string_view message) {
  print_message(where, "warning", 35, message);
}

void print_note(std::string_view message) { print_message("", "note", 36, message); }

std::string format_bytes(int64_t bytes) {
  if (bytes < 10 << 10) return fmt::format("{} B", bytes);
  if (bytes < 1 << 20) return fmt::format("{:.1f} KiB", static_cast<double>(bytes) / (1 << 10));
  return fmt::format("{:.2f} MiB", static_cast<double>(bytes) / (1 << 20));
}

std::string format_seconds(double seconds) {
  if (seconds < 1e-3) return fmt::format("{:.2f} us", seconds * 1e6);
  return seconds < 1 ? fmt::format("{:.2f} ms", seconds * 1e3) : fmt::format("{:.2f} s", seconds);
}

void Progress::start(std::string_view stage) {
  finish();
  stage_ = stage;
  current_ = {};
  // Emitting is the longest stage of any compile that is not over at once.
  const bool slow = whole_.seconds() > (stage == "emit" ? 0.05 : 0.3);
  if (!verbose_ && slow && is_capable_terminal()) {
    write_all(STDERR_FILENO, fmt::format("compiling: {} ({:.1f} s)", stage, whole_.seconds()));
    progress_is_showing = true;
  }
}

void Progress::finish() noexcept {
  erase_progress();
  if (verbose_ && !stage_.empty()) {
    std::fprintf(stderr, "%-20s %9.1f ms\n", stage_.c_str(), current_.seconds() * 1e3);
  }
  stage_.clear();
}

}  // namespace insitu::cli
