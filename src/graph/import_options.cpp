#include "graph/import_options.h"

namespace insitu {

std::string spell_dims(const std::map<std::string, int64_t>& dims) {
  std::string entries;
  std::string flags;
  for (const auto& [name, extent] : dims) {
    const std::string value = extent < 0 ? "N" : std::to_string(extent);
    entries += fmt::format("{}'{}': {}", entries.empty() ? "" : ", ", name, value);
    flags += fmt::format("{}--dim {}={}", flags.empty() ? "" : " ", name, value);
  }
  return fmt::format("dims={{{}}} ({})", entries, flags);
}

}  // namespace insitu
