#pragma once

#include <chrono>
#include <string>
#include <string_view>

/// What the command prints. Names from a model reach the terminal only as text.
namespace insitu::cli {

/// Whether standard error is a terminal that takes escape sequences.
bool is_capable_terminal();

/// To standard output. Throws Error if it cannot be written.
void print(std::string_view text);

/// To standard error, in colour on a terminal unless NO_COLOR is set.
void print_error(std::string_view where, std::string_view message);
void print_warning(std::string_view where, std::string_view message);
void print_note(std::string_view message);

/// To standard error, as it is.
void print_aside(std::string_view text);

/// "1.25 MiB", and "3.40 ms".
std::string format_bytes(int64_t bytes);
std::string format_seconds(double seconds);

class Stopwatch {
 public:
  double seconds() const { return std::chrono::duration<double>(Clock::now() - start_).count(); }

 private:
  using Clock = std::chrono::steady_clock;
  Clock::time_point start_ = Clock::now();
};

/// Shows a long compile's stage on a terminal or, if `verbose`, logs the time of each.
class Progress {
 public:
  explicit Progress(bool verbose) : verbose_(verbose) {}
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress() { finish(); }

  void start(std::string_view stage);
  void finish() noexcept;

 private:
  bool verbose_;
  Stopwatch whole_;
  Stopwatch current_;
  std::string stage_;
};

}  // namespace insitu::cli
