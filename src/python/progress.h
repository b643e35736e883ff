#pragma once

#include <string_view>

/// One line on a terminal that tells the stage of this thread's compile, once that is long.
namespace insitu::python {

void start_stage(std::string_view stage);
/// Call it now and then. It writes nothing unless the standard error is a terminal.
void show_progress();

/// Erases the line when it ends, however the compile did.
class ProgressScope {
 public:
  ProgressScope() = default;
  ProgressScope(const ProgressScope&) = delete;
  ProgressScope& operator=(const ProgressScope&) = delete;
  ~ProgressScope();
};

}  // namespace insitu::python
