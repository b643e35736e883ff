#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "relax/syntax.h"

namespace insitu::relax {

struct Token {
  enum class Kind : uint8_t { Name, Integer, Real, String, Symbol, Newline, Indent, Dedent, End };
  Kind kind = Kind::End;
  Position at;
  std::string_view text;  ///< A string's includes its prefix and quotes.
};

/// A file's bytes as UTF-8, with no byte-order mark and with "\n" for each line end.
std::string decode_text(std::string_view bytes, const std::string& file);

/// Splits decoded text as Python does, except that all of it may be indented. Ends with End.
std::vector<Token> tokenize(std::string_view text, const std::string& file);

/// What a String token stands for.
std::string string_value(std::string_view token);

bool is_identifier(std::string_view text);

}  // namespace insitu::relax
