#include "support/error.h"

namespace insitu {

std::string Place::to_string() const {
  std::string text = file;
  if (line > 0) text += fmt::format("{}{}:{}", file.empty() ? "" : ":", line, column);
  if (!node.empty()) text += fmt::format("{}node '{}'", text.empty() ? "" : ": ", node);
  return text;
}

Error::Error(std::string message, Place place)
    : std::runtime_error(place.empty() ? message : place.to_string() + ": error: " + message),
      message_(std::move(message)),
      place_(std::move(place)) {}

InternalError::InternalError(const std::string& message)
    : std::logic_error("internal error: " + message) {}

}  // namespace insitu
