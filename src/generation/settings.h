#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace insitu::generation {

using Token = int64_t;
using Tokens = std::vector<Token>;

/// What narrows the tokens that may follow a text, or changes their scores.
struct Rules {
  Tokens stop;
  Tokens suppress;
  Tokens suppress_first;          ///< Only as the first new token.
  std::vector<Tokens> bad_words;  ///< Runs of tokens that a text never completes.
  Tokens forced_first;            ///< After a prompt of one token.
  Tokens forced_last;             ///< At the limit of a text's length.
  double repetition_penalty = 1;
  /// Each is taken from the logit of a token among the new ones: once, or for each time.
  double presence_penalty = 0;
  double frequency_penalty = 0;
  std::map<Token, float> logit_bias;
  int64_t no_repeat_ngram_size = 0;
  int64_t min_length = 0;  ///< With the prompt.
  int64_t min_new_tokens = 0;
  /// Where a text alternates between times and words, the token for the earliest time. All later
  /// tokens of the vocabulary are times too.
  std::optional<Token> first_time;
  std::optional<int64_t> latest_first_time;  ///< Counted from `first_time`.
};

struct Sampling {
  double temperature = 0;  ///< Zero chooses the likeliest token.
  int64_t top_k = 0;
  double top_p = 1;
  double min_p = 0;
  std::optional<uint64_t> seed;
};

struct Beams {
  /// When a search that has `count` finished texts ends: at once, when no open beam is better at
  /// its present length, or only when none could be better at any length.
  enum class Ending : uint8_t { AtOnce, WhenBehind, WhenHopeless };

  int64_t count = 1;
  double length_penalty = 1;
  Ending ending = Ending::WhenBehind;
};

/// How the tokens of one call are chosen: what the export asks for, with the caller's changes.
struct Settings {
  /// Both texts are JSON objects, with transformers' names for the settings. Throws an Error that
  /// names a setting which is wrong, or which would change the text and is not supported.
  Settings(int64_t vocabulary, std::string_view exported, std::string_view given);

  int64_t vocabulary;
  Rules rules;
  Sampling sampling;
  Beams beams;
  /// The export's limits, for a call that states none. `max_length` counts the prompt too.
  std::optional<int64_t> max_new_tokens;
  std::optional<int64_t> max_length;
};

/// The settings that a caller may give.
std::vector<std::string> setting_names();

/// The JSON object `given`, with each of `changes` that is not null. Throws an Error for a name
/// that is no setting.
std::string changed_settings(std::string_view given, std::string_view changes);

/// What an encoder-decoder's text has between its start token and its first new one, such as
/// Whisper's language and task. For each place, the tokens among which the model chooses.
std::vector<Tokens> opening_of(int64_t vocabulary, std::string_view exported,
                               std::string_view given);

}  // namespace insitu::generation
