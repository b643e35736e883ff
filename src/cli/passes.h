#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace insitu::cli {

/// Throws UsageError unless a pass over the graph, or over Relax text, has this name.
void require_pass(const std::string& name);

/// Carries out `--print-after`.
class PassPrinter {
 public:
  /// Each is the name of a pass, or "all".
  explicit PassPrinter(std::vector<std::string> wanted);

  /// `text` is the IR after `pass` or, if that is empty, before the passes that follow.
  void show(std::string_view pass, const std::string& text);

 private:
  std::vector<std::string> wanted_;
  std::string previous_;
};

}  // namespace insitu::cli
