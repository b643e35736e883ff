#include "generation/settings.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <set>

#include "decoders/config.h"
#include "generation/fields.h"
#include "support/error.h"
#include "support/suggest.h"

namespace insitu::generation {
namespace {

using Json = Fields::Json;

constexpr int64_t kMostBeams = 256;
/// What transformers takes for settings that an export leaves out.
constexpr int64_t kUsualTopK = 50;
constexpr int64_t kUsualMaxLength = 20;

/// A setting of transformers that is not supported, and the number at which it has no effect.
struct Lacking {
  const char* name;
  double neutral;
  bool only_when_sampling = false;
};
constexpr std::array kLacking = std::to_array<Lacking>({
    {"constraints", 0},
    {"diversity_penalty", 0},
    {"dola_layers", 0},
    {"encoder_no_repeat_ngram_size", 0},
    {"encoder_repetition_penalty", 1},
    {"epsilon_cutoff", 0, true},
    {"eta_cutoff", 0, true},
    {"exponential_decay_length_penalty", 0},
    {"force_words_ids", 0},
    {"guidance_scale", 1},
    {"num_beam_groups", 1},
    {"penalty_alpha", 0},
    {"sequence_bias", 0},
    {"stop_strings", 0},
    {"token_healing", 0},
    {"top_h", 0, true},
    {"typical_p", 1, true},
    {"watermarking_config", 0},
});

void require_supported(const Fields& fields, bool samples) {
  for (const auto& [name, neutral, only_when_sampling] : kLacking) {
    const Json& value = fields.at(name);
    if (value.empty() || value == false || value == neutral || (only_when_sampling && !samples))
      continue;
    fail(ErrorCode::Unsupported, "{} is not supported; give {}=False to generate without it",
         fields.label(name), name);
  }
}

std::map<Token, float> read_logit_bias(const Fields& fields) {
  constexpr const char* kExpected = "a mapping from token ids to numbers from -100 to 100";
  const Json& given = fields.at("logit_bias");
  if (!given.is_null() && !given.is_object()) fields.refuse("logit_bias", kExpected);
  std::map<Token, float> biases;
  for (const auto& [key, bias] : given.items()) {
    Token token = 0;
    const auto [end, error] = std::from_chars(key.data(), key.data() + key.size(), token);
    if (error != std::errc() || *end != '\0' || !bias.is_number() ||
        std::abs(bias.get<double>()) > 100)
      fields.refuse("logit_bias", kExpected);
    for (const Token known : fields.tokens("logit_bias", token)) biases[known] = bias;
  }
  return biases;
}

Rules read_rules(const Fields& fields, int64_t vocabulary) {
  const auto penalty = [&](const char* name) {
    return fields.number(
        name, 0, [](double x) { return std::abs(x) <= 2; }, "a number from -2 to 2");
  };
  Rules rules{
      .stop = fields.tokens(fields.is_given("stop") ? "stop" : "eos_token_id"),
      .suppress = fields.tokens(fields.is_given("suppress") ? "suppress" : "suppress_tokens"),
      .forced_first = fields.tokens("forced_bos_token_id"),
      .forced_last = fields.tokens("forced_eos_token_id"),
      .repetition_penalty = fields.number(
          "repetition_penalty", 1, [](double x) { return x > 0; }, "a number over 0"),
      .presence_penalty = penalty("presence_penalty"),
      .frequency_penalty = penalty("frequency_penalty"),
      .logit_bias = read_logit_bias(fields),
      .no_repeat_ngram_size = fields.count("no_repeat_ngram_size").value_or(0),
      .min_length = fields.count("min_length").value_or(0),
      .min_new_tokens = fields.count("min_new_tokens").value_or(0)};
  if (!fields.is_given("suppress") || fields.is_given("begin_suppress_tokens"))
    rules.suppress_first = fields.tokens("begin_suppress_tokens");
  if (std::ssize(std::set(rules.suppress.begin(), rules.suppress.end())) == vocabulary)
    fail(ErrorCode::InvalidArgument, "suppress leaves no token to choose");
  for (const Json& word : fields.at("bad_words_ids")) {
    const Tokens run = fields.tokens("bad_words_ids", word);
    const bool is_stop = run.size() == 1 && std::ranges::count(rules.stop, run[0]) > 0;
    if (!run.empty() && run.size() == word.size() && !is_stop) rules.bad_words.push_back(run);
  }
  if (fields.flag("return_timestamps")) {
    const Tokens no_times = fields.tokens("no_timestamps_token_id");
    if (no_times.empty() || rules.stop.empty()) {
      fail(ErrorCode::InvalidArgument,
           "return_timestamps needs a stop token, and an export with a no_timestamps_token_id");
    }
    rules.suppress.push_back(no_times[0]);
    rules.first_time = no_times[0] + 1;
    rules.latest_first_time = fields.count("max_initial_timestamp_index");
  }
  return rules;
}

/// A temperature from the caller asks for samples, as `do_sample` does.
Sampling read_sampling(Fields& fields, bool export_samples) {
  const bool samples = fields.is_given("do_sample")
                           ? fields.flag("do_sample")
                           : export_samples || fields.is_given("temperature");
  // A greedy export's values are placeholders, such as a top_k of 1.
  if (!export_samples) {
    for (const char* name : {"temperature", "top_k", "top_p", "min_p"}) fields.drop_exported(name);
  }
  Sampling sampling{
      .temperature = fields.number(
          "temperature", 1, [](double x) { return x >= 0; }, "a number of zero or more"),
      .top_k = fields.count("top_k").value_or(export_samples ? kUsualTopK : 0),
      .top_p = fields.number(
          "top_p", 1, [](double x) { return x > 0 && x <= 1; }, "over 0 and at most 1"),
      .min_p = fields.number("min_p", 0, [](double x) { return x >= 0 && x <= 1; }, "from 0 to 1")};
  if (!samples) sampling.temperature = 0;
  if (fields.is_given("seed")) {
    const Json& seed = fields.at("seed");
    if (!seed.is_number_unsigned()) fields.refuse("seed", "a whole number of at most 64 bits");
    sampling.seed = seed.get<uint64_t>();
  }
  return sampling;
}

Beams read_beams(Fields& fields, bool samples) {
  const bool caller_samples =
      samples && (fields.is_given("temperature") || fields.is_given("do_sample"));
  if (caller_samples) fields.drop_exported("num_beams");
  Beams beams{.count = fields.count("num_beams").value_or(1),
              .length_penalty = fields.number(
                  "length_penalty", 1, [](double x) { return std::abs(x) <= 10; },
                  "a number from -10 to 10")};
  if (beams.count < 1 || beams.count > kMostBeams)
    fields.refuse("num_beams", fmt::format("from 1 to {}", kMostBeams));
  if (beams.count > 1 && samples) {
    fail(ErrorCode::Unsupported,
         "sampling in a beam search is not supported; give num_beams=1 or do_sample=False");
  }
  if (fields.at("early_stopping") == "never") {
    beams.ending = Beams::Ending::WhenHopeless;
  } else if (fields.flag("early_stopping")) {
    beams.ending = Beams::Ending::AtOnce;
  }
  return beams;
}

/// The token that one of Whisper's tables has for the setting's value.
Tokens look_up(const Fields& fields, const std::string& name, const std::string& table_name) {
  const Json& value = fields.at(name);
  const Json& table = fields.at(table_name);
  if (!table.is_object() || table.empty()) {
    fail(ErrorCode::InvalidArgument, "{} cannot be chosen, since the export has no {}",
         fields.label(name), table_name);
  }
  const std::string text = value.is_string() ? value.get<std::string>() : "";
  for (const std::string& key : {text, "<|" + text + "|>"}) {
    if (table.contains(key)) return fields.tokens(table_name, table.at(key));
  }
  fields.refuse(
      name, fmt::format("a key of the export's {}, such as '{}'", table_name, table.begin().key()));
}

/// The export's `forced_decoder_ids` are pairs of a position and a token, which is null where the
/// model chooses.
std::vector<Tokens> forced_places(const Fields& fields) {
  std::vector<Tokens> places;
  for (const Json& pair : fields.at("forced_decoder_ids")) {
    if (!pair.is_array() || pair.size() != 2 || pair[0] != places.size() + 1)
      fields.refuse("forced_decoder_ids", "pairs of a position, from 1 on, and a token");
    places.push_back(fields.tokens("forced_decoder_ids", pair[1]));
  }
  return places;
}

}  // namespace

Settings::Settings(int64_t vocabulary, std::string_view exported, std::string_view given)
    : vocabulary(vocabulary) {
  Fields fields(vocabulary, exported, given);
  rules = read_rules(fields, vocabulary);
  sampling = read_sampling(fields, Fields(vocabulary, exported, "{}").flag("do_sample"));
  beams = read_beams(fields, sampling.temperature > 0);
  require_supported(fields, sampling.temperature > 0);
  // A wrong language or task is an error even where no prompt is empty.
  if (fields.is_given("language") || fields.is_given("task"))
    opening_of(vocabulary, exported, given);
  max_new_tokens = fields.count("max_new_tokens");
  // Older exports spell out the library's default, which says nothing of the model.
  if (fields.flag("is_encoder_decoder") && fields.count("max_length") != kUsualMaxLength)
    max_length = fields.count("max_length");
}

std::vector<std::string> setting_names() {
  std::vector<std::string> names = {"temperature",
                                    "top_k",
                                    "top_p",
                                    "min_p",
                                    "seed",
                                    "do_sample",
                                    "stop",
                                    "suppress",
                                    "begin_suppress_tokens",
                                    "repetition_penalty",
                                    "presence_penalty",
                                    "frequency_penalty",
                                    "logit_bias",
                                    "no_repeat_ngram_size",
                                    "bad_words_ids",
                                    "forced_bos_token_id",
                                    "forced_eos_token_id",
                                    "min_length",
                                    "min_new_tokens",
                                    "num_beams",
                                    "length_penalty",
                                    "early_stopping",
                                    "language",
                                    "task",
                                    "return_timestamps"};
  for (const Lacking& lacking : kLacking) names.emplace_back(lacking.name);
  return names;
}

std::string changed_settings(std::string_view given, std::string_view changes) {
  Json settings = Json::parse(given);
  const Json changed = decoders::parse_object(changes, "the settings");
  const std::vector<std::string> names = setting_names();
  // Either says whether to sample, and the later one counts.
  if (!changed.value("temperature", Json()).is_null()) settings.erase("do_sample");
  for (const auto& [name, value] : changed.items()) {
    if (std::ranges::count(names, name) == 0)
      fail(ErrorCode::InvalidArgument, "there is no setting '{}'{}", name,
           did_you_mean(name, names));
    if (!value.is_null()) settings[name] = value;
  }
  return settings.dump();
}

std::vector<Tokens> opening_of(int64_t vocabulary, std::string_view exported,
                               std::string_view given) {
  Fields fields(vocabulary, exported, given);
  const bool has_language = !fields.at("language").is_null();
  const bool has_task = !fields.at("task").is_null();
  std::vector<Tokens> places =
      has_language || has_task ? std::vector<Tokens>{} : forced_places(fields);
  const Tokens no_times = fields.tokens("no_timestamps_token_id");
  if (!no_times.empty()) std::erase(places, no_times);

  if (has_language) {
    places = {look_up(fields, "language", "lang_to_id")};
  } else if (fields.at("lang_to_id").is_object() && (places.empty() || places[0].empty())) {
    places.resize(std::max<size_t>(places.size(), 1));
    for (const Json& token : fields.at("lang_to_id"))
      std::ranges::copy(fields.tokens("lang_to_id", token), std::back_inserter(places[0]));
  }
  if (has_task) {
    places.push_back(look_up(fields, "task", "task_to_id"));
  } else if (has_language && fields.at("task_to_id").contains("transcribe")) {
    places.push_back(fields.tokens("task_to_id", fields.at("task_to_id").at("transcribe")));
  }
  if (!no_times.empty() && !fields.flag("return_timestamps")) places.push_back(no_times);
  if (std::ranges::count(places, Tokens{}) > 0) {
    fail(ErrorCode::Unsupported,
         "the export leaves a token of its forced_decoder_ids open; give the first tokens as the "
         "prompt");
  }
  return places;
}

}  // namespace insitu::generation
