#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace insitu {

/// The candidate that `name` is most likely a misspelling of, if any is close enough.
std::optional<std::string> nearest_name(std::string_view name,
                                        const std::vector<std::string>& candidates);

/// "; did you mean 'relu'?", to end a message with, or nothing.
std::string did_you_mean(std::string_view name, const std::vector<std::string>& candidates);

/// "'a', 'b' and 'c'", or "none". A long list is cut short.
std::string list_names(const std::vector<std::string>& names);

/// Spells out control characters and invalid UTF-8 as "\x1b", so that a name from a file cannot
/// drive a terminal. Newlines stay if `keep_newlines`.
std::string printable(std::string_view text, bool keep_newlines = false);

}  // namespace insitu
