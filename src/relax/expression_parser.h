#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "relax/lexer.h"
#include "relax/syntax.h"
#include "support/error.h"

namespace insitu::relax {

/// The deepest that expressions and statements may nest. Each operator of a chain is a level.
constexpr int kMaxNesting = 256;

/// How tightly a two-argument operator binds, from 1 for "or". 0 if `symbol` is no such operator.
int binary_precedence(std::string_view symbol);
int unary_precedence(std::string_view symbol);

bool is_reserved_word(std::string_view word);

/// A cursor over tokens, and the grammar of expressions.
class ExpressionParser {
 public:
  /// `text` is decoded, and outlives the parser.
  ExpressionParser(std::string_view text, std::string file);

  Expr expression();
  /// One expression, or a tuple written with no parentheses.
  Expr expression_list();

  const Token& peek(size_t ahead = 0) const;
  const Token& take();
  bool at(std::string_view text, size_t ahead = 0) const { return peek(ahead).text == text; }
  bool at(Token::Kind kind) const { return peek().kind == kind; }
  bool accept(std::string_view text);
  void expect(std::string_view text);
  std::string identifier();
  size_t cursor() const { return next_; }
  void rewind(size_t cursor) { next_ = cursor; }

  [[noreturn]] void fail_here(Position position, const std::string& message,
                              ErrorCode code = ErrorCode::Failed) const;
  [[noreturn]] void expected(std::string_view what) const;
  const std::string& file() const { return file_; }

  /// Dotted names that start with `alias` are read as starting with `standard`.
  void add_alias(std::string alias, std::string standard);

  /// Counts levels of nesting for as long as it lives.
  class Nesting {
   public:
    explicit Nesting(ExpressionParser& parser) : parser_(parser), before_(parser.depth_) {}
    Nesting(const Nesting&) = delete;
    Nesting& operator=(const Nesting&) = delete;
    ~Nesting() { parser_.depth_ = before_; }
    void deepen();

   private:
    ExpressionParser& parser_;
    int before_;
  };

 private:
  [[noreturn]] void too_deep(Position position) const;
  Expr operation(int least_precedence);
  Expr lambda();
  Expr postfix();
  Expr atom();
  Expr dotted_name();
  Expr parenthesized();
  Expr call_argument(const Expr& call);
  Expr subscript_item();
  /// Calls `item` up to `closer`, and returns whether there was a comma.
  template <typename Item>
  bool separated(std::string_view closer, const Item& item);

  std::string file_;
  std::vector<Token> tokens_;
  std::map<std::string, std::string, std::less<>> aliases_;
  size_t next_ = 0;
  int depth_ = 0;
};

/// Parses text that holds one expression, such as the size "n * 2". Every part is put at `at`.
Expr parse_expression(std::string_view text, Position at = {});

}  // namespace insitu::relax
