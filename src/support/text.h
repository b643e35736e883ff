#pragma once

#include <string>
#include <string_view>

namespace insitu {

inline void replace_all(std::string& text, std::string_view pattern, std::string_view replacement) {
  for (size_t at = 0; (at = text.find(pattern, at)) != std::string::npos;
       at += replacement.size()) {
    text.replace(at, pattern.size(), replacement);
  }
}

}  // namespace insitu
