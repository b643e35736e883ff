#include "support/error.h"

#include <array>

namespace insitu {

std::string Place::to_string() const {
  std::string text = file;
  if (line > 0) text += fmt::format("{}{}:{}", file.empty() ? "" : ":", line, column);
  if (!node.empty()) text += fmt::format("{}node '{}'", text.empty() ? "" : ": ", node);
  return text;
}

std::string_view to_string(ErrorCode code) {
  constexpr std::array kNames = {
      "failed",       "invalid_argument", "missing_input", "no_such_file",  "file_access",
      "invalid_file", "unsupported",      "source_gone",   "needs_variant", "out_of_memory",
      "terminated",   "unsafe",           "internal"};
  return kNames.at(static_cast<size_t>(code) - 1);
}

Error::Error(std::string message, Place place, ErrorCode code)
    : std::runtime_error(place.empty() ? message : place.to_string() + ": error: " + message),
      message_(std::move(message)),
      place_(std::move(place)),
      code_(code) {}

InternalError::InternalError(const std::string& message)
    : std::logic_error("internal error: " + message) {}

}  // namespace insitu
