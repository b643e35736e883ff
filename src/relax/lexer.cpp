#include "relax/lexer.h"

#include <algorithm>
#include <array>
#include <charconv>

#include "support/error.h"

namespace insitu::relax {
namespace {

constexpr int kTabWidth = 8;

bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_ascii(char c) { return static_cast<unsigned char>(c) < 0x80; }
bool is_continuation_byte(char c) { return (static_cast<unsigned char>(c) & 0xC0) == 0x80; }
bool starts_name(char c) {
  return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_' || !is_ascii(c);
}
bool continues_name(char c) { return starts_name(c) || is_digit(c); }

void append_utf8(std::string& out, uint32_t code) {
  if (code < 0x80) {
    out += static_cast<char>(code);
    return;
  }
  const int tail = 1 + static_cast<int>(code >= 0x800) + static_cast<int>(code >= 0x10000);
  out += static_cast<char>((0xFF80U >> tail) | (code >> (6 * tail)));
  for (int i = tail - 1; i >= 0; --i) out += static_cast<char>(0x80 | ((code >> (6 * i)) & 0x3F));
}

std::string from_utf16(std::string_view bytes, bool big_endian, const std::string& file) {
  if (bytes.size() % 2 != 0) fail_at({file}, "the UTF-16 text is cut short");
  const auto unit = [&](size_t i) {
    const uint32_t first = static_cast<unsigned char>(bytes[i]);
    const uint32_t second = static_cast<unsigned char>(bytes[i + 1]);
    return big_endian ? (first << 8) | second : (second << 8) | first;
  };
  std::string out;
  for (size_t i = 0; i < bytes.size(); i += 2) {
    uint32_t code = unit(i);
    if ((code & 0xFC00) == 0xD800 && i + 2 < bytes.size()) {
      i += 2;
      code = 0x10000 + ((code & 0x3FF) << 10) + (unit(i) & 0x3FF);
    }
    append_utf8(out, code);
  }
  return out;
}

/// The bytes in the UTF-8 character that starts `text`, or 0 if it is malformed.
size_t character_length(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text[0]);
  if (lead < 0x80) return 1;
  const size_t length = 2 + static_cast<size_t>(lead >= 0xE0) + static_cast<size_t>(lead >= 0xF0);
  if (lead < 0xC2 || lead > 0xF4 || text.size() < length) return 0;
  const auto second = static_cast<unsigned char>(text[1]);
  const bool overlong = (lead == 0xE0 && second < 0xA0) || (lead == 0xF0 && second < 0x90);
  const bool no_character = (lead == 0xED && second >= 0xA0) || (lead == 0xF4 && second >= 0x90);
  if (overlong || no_character) return 0;
  return std::all_of(text.begin() + 1, text.begin() + length, is_continuation_byte) ? length : 0;
}

class Lexer {
 public:
  Lexer(std::string_view text, const std::string& file) : text_(text), file_(file) {}

  std::vector<Token> run() {
    while (next_ < text_.size()) {
      read_line();
    }
    for (size_t i = 1; i < indents_.size(); ++i) emit(Token::Kind::Dedent, 0);
    emit(Token::Kind::End, 0);
    return std::move(tokens_);
  }

 private:
  char peek(size_t ahead = 0) const {
    return next_ + ahead < text_.size() ? text_[next_ + ahead] : '\0';
  }

  [[noreturn]] void fail_here(Position at, const std::string& message) const {
    throw Error(message, {file_, at.line, at.column});
  }

  void advance(size_t count) {
    for (const char c : text_.substr(next_, count)) {
      if (c == '\n') {
        at_ = {at_.line + 1, 1};
      } else if (!is_continuation_byte(c)) {
        ++at_.column;
      }
    }
    next_ = std::min(next_ + count, text_.size());
  }

  void emit(Token::Kind kind, size_t length) {
    const std::string_view text = text_.substr(next_, length);
    for (size_t i = 0; i < text.size();) {
      const size_t step = character_length(text.substr(i));
      if (step == 0) fail_here(at_, "the text is neither UTF-8 nor UTF-16");
      i += step;
    }
    tokens_.push_back({kind, at_, text});
    advance(length);
  }

  void skip_comment() {
    if (peek() == '#') advance(std::min(text_.find('\n', next_), text_.size()) - next_);
  }

  /// Text pasted from a web page often has no-break spaces.
  size_t space_length(size_t ahead = 0) const {
    const char c = peek(ahead);
    if (c == ' ' || c == '\t' || c == '\f') return 1;
    return c == '\xC2' && peek(ahead + 1) == '\xA0' ? 2 : 0;
  }

  void read_line() {
    int width = 0;
    while (const size_t length = space_length()) {
      width = peek() == '\t' ? (width / kTabWidth + 1) * kTabWidth : width + 1;
      advance(length);
    }
    skip_comment();
    if (peek() == '\n' || next_ == text_.size()) {
      advance(1);
      return;
    }
    indent_to(width);
    while (next_ < text_.size() && (peek() != '\n' || !brackets_.empty())) read_token();
    if (!brackets_.empty()) {
      fail_here(brackets_.back().at, fmt::format("'{}' is never closed", brackets_.back().text));
    }
    emit(Token::Kind::Newline, 1);
  }

  void indent_to(int width) {
    if (indents_.empty()) indents_.push_back(width);
    if (width > indents_.back()) {
      indents_.push_back(width);
      emit(Token::Kind::Indent, 0);
    }
    while (width < indents_.back() && indents_.size() > 1) {
      indents_.pop_back();
      emit(Token::Kind::Dedent, 0);
    }
    if (width > indents_.back()) fail_here(at_, "this indent matches no enclosing block");
    indents_.back() = width;
  }

  void read_token() {
    const char c = peek();
    if (const size_t length = space_length()) {
      advance(length);
    } else if (c == '\n') {
      advance(1);
    } else if (c == '\\' && peek(1) == '\n') {
      advance(2);
    } else if (c == '#') {
      skip_comment();
    } else if (is_digit(c) || (c == '.' && is_digit(peek(1)))) {
      read_number();
    } else if (starts_name(c) || c == '"' || c == '\'') {
      read_name_or_string();
    } else {
      read_symbol();
    }
  }

  void read_number() {
    const bool prefixed = peek() == '0' && std::string_view("xXoObB").find(peek(1)) != npos;
    bool real = false;
    size_t length = 0;
    for (; continues_name(peek(length)) || peek(length) == '.'; ++length) {
      const bool exponent = !prefixed && (peek(length) == 'e' || peek(length) == 'E');
      real = real || exponent || peek(length) == '.';
      if (exponent && (peek(length + 1) == '-' || peek(length + 1) == '+')) ++length;
    }
    emit(real ? Token::Kind::Real : Token::Kind::Integer, length);
  }

  void read_name_or_string() {
    size_t length = 0;
    while (continues_name(peek(length)) && space_length(length) == 0) ++length;
    const char quote = peek(length);
    const bool prefix =
        length <= 2 && text_.substr(next_, length).find_first_not_of("rRbBuUfF") == npos;
    if (!prefix || (quote != '"' && quote != '\'')) {
      emit(Token::Kind::Name, length);
      return;
    }
    const bool triple = peek(length + 1) == quote && peek(length + 2) == quote;
    const std::string closer(triple ? 3 : 1, quote);
    for (length += closer.size();; length += peek(length) == '\\' ? 2 : 1) {
      if (next_ + length >= text_.size() || (!triple && peek(length) == '\n')) {
        fail_here(at_, "this string is never closed");
      }
      if (text_.substr(next_ + length).starts_with(closer)) break;
    }
    emit(Token::Kind::String, length + closer.size());
  }

  void read_symbol() {
    static constexpr std::array<std::string_view, 16> kLong = {
        "...", "**", "//", "<<", ">>", "<=", ">=", "==",
        "!=",  "->", "+=", "-=", "*=", "/=", "|=", "&="};
    const char c = peek();
    if (std::string_view("()[]{},:;.=+-*/%<>&|^~@!").find(c) == npos) {
      fail_here(at_, c > ' ' && c < 0x7F ? fmt::format("unexpected character '{}'", c)
                                         : fmt::format("unexpected byte {:#04x}: this is not text",
                                                       static_cast<int>(c)));
    }
    const auto* const found = std::find_if(kLong.begin(), kLong.end(), [&](std::string_view s) {
      return s[0] == c && text_.substr(next_).starts_with(s);
    });
    emit(Token::Kind::Symbol, found == kLong.end() ? 1 : found->size());
    match_bracket(tokens_.back());
  }

  void match_bracket(const Token& token) {
    constexpr std::string_view kOpeners = "([{";
    const size_t closer = std::string_view(")]}").find(token.text[0]);
    if (kOpeners.find(token.text[0]) != npos) brackets_.push_back(token);
    if (closer == npos) return;
    if (brackets_.empty()) fail_here(token.at, fmt::format("'{}' closes nothing", token.text));
    const Token& open = brackets_.back();
    if (open.text[0] != kOpeners[closer]) {
      fail_here(token.at, fmt::format("'{}' does not match the '{}' at line {}, column {}",
                                      token.text, open.text, open.at.line, open.at.column));
    }
    brackets_.pop_back();
  }

  static constexpr size_t npos = std::string_view::npos;

  std::string_view text_;
  const std::string& file_;
  size_t next_ = 0;
  Position at_{1, 1};
  std::vector<int> indents_;
  std::vector<Token> brackets_;
  std::vector<Token> tokens_;
};

/// Appends what the escape after a backslash stands for, and returns its length.
size_t append_escape(std::string& out, std::string_view rest) {
  constexpr std::string_view kLetters = "ntr\\'\"";
  constexpr std::string_view kMeanings = "\n\t\r\\'\"";
  if (rest[0] == '\n') return 1;
  if (const size_t letter = kLetters.find(rest[0]); letter != std::string_view::npos) {
    out += kMeanings[letter];
    return 1;
  }
  if (rest[0] == 'x' || rest[0] == 'u') {
    const std::string_view digits = rest.substr(1, rest[0] == 'x' ? 2 : 4);
    uint32_t code = 0;
    const auto parsed = std::from_chars(digits.data(), digits.data() + digits.size(), code, 16);
    if (parsed.ec == std::errc() && (code & 0xF800) != 0xD800) {
      append_utf8(out, code);
      return static_cast<size_t>(parsed.ptr - rest.data());
    }
  }
  out += '\\';
  return 0;
}

}  // namespace

std::string decode_text(std::string_view bytes, const std::string& file) {
  std::string wide;
  if (bytes.size() >= 2) {
    const bool big_endian = bytes.starts_with("\xFE\xFF") || (bytes[0] == 0 && bytes[1] != 0);
    if (big_endian || bytes.starts_with("\xFF\xFE") || (bytes[0] != 0 && bytes[1] == 0)) {
      wide = from_utf16(bytes, big_endian, file);
      bytes = wide;
    }
  }
  if (bytes.starts_with("\xEF\xBB\xBF")) bytes.remove_prefix(3);
  if (const size_t zero = bytes.find('\0'); zero != std::string_view::npos) {
    const auto line = 1 + std::count(bytes.begin(), bytes.begin() + zero, '\n');
    fail_at({file}, "line {} holds a zero byte: this is not text", line);
  }
  std::string text;
  text.reserve(bytes.size());
  for (size_t end = 0; (end = bytes.find('\r')) != std::string_view::npos;) {
    text.append(bytes.substr(0, end)).push_back('\n');
    bytes.remove_prefix(end + (bytes.substr(end).starts_with("\r\n") ? 2 : 1));
  }
  return std::move(text.append(bytes));
}

std::vector<Token> tokenize(std::string_view text, const std::string& file) {
  return Lexer(text, file).run();
}

std::string string_value(std::string_view token) {
  const size_t prefix = token.find_first_of("'\"");
  const bool raw = token.substr(0, prefix).find_first_of("rR") != std::string_view::npos;
  token.remove_prefix(prefix);
  const size_t quotes = token.size() >= 6 && token[1] == token[0] ? 3 : 1;
  token = token.substr(quotes, token.size() - 2 * quotes);
  std::string value;
  for (size_t i = 0; i < token.size(); ++i) {
    if (token[i] == '\\' && !raw && i + 1 < token.size()) {
      i += append_escape(value, token.substr(i + 1));
    } else {
      value += token[i];
    }
  }
  return value;
}

bool is_identifier(std::string_view text) {
  return !text.empty() && starts_name(text[0]) &&
         std::all_of(text.begin(), text.end(), continues_name);
}

}  // namespace insitu::relax
