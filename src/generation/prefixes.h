#pragma once

#include <list>

#include "generation/decoder.h"

namespace insitu::generation {

/// The states of earlier prompts, from which a prompt that starts alike goes on.
///
/// Only whole chunks of a prompt are reused. The decoder would compute just those bits again,
/// whereas it read the tokens of an answer one by one, and so added in another order.
class Prefixes {
 public:
  Prefixes(const Decoder& decoder, int64_t most_bytes)
      : decoder_(decoder), most_bytes_(most_bytes) {}

  /// Moves a new cursor past the longest kept beginning of its prompt.
  void resume(Cursor& cursor, std::span<const Token> prompt);
  /// Keeps the cursor's state if it stands after the prompt's last whole chunk. Where the state can
  /// go back there later, it is shared with the text and not copied.
  void offer(const Cursor& cursor, std::span<const Token> prompt);
  /// Drops the longest unused until the rest are within the bound. A state that its text still uses
  /// costs nothing yet. Returns the bytes of the others.
  int64_t trim();

 private:
  struct Entry {
    Tokens tokens;  ///< Whole chunks.
    int64_t last_switch = 0;
    std::shared_ptr<State> state;
    bool is_copy =
        false;  ///< The state stands right after `tokens`, and no text has gone on in it.

    int64_t state_length() const { return is_copy ? std::ssize(tokens) : state->length(); }
    bool is_idle() const { return state.use_count() == 1; }
  };

  int64_t shared_length(const Entry& entry, std::span<const Token> prompt) const;

  const Decoder& decoder_;
  int64_t most_bytes_;
  std::list<Entry> entries_;  ///< The latest used is first.
};

}  // namespace insitu::generation
