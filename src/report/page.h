#pragma once

#include <string>

namespace insitu {

/// A self-contained page that plots a report. `json` must be ASCII, as `explain` writes it.
std::string render_page(const std::string& json);

}  // namespace insitu
