#include "generation/engine.h"

#include <algorithm>

#include "generation/fields.h"

namespace insitu::generation {
namespace {

constexpr int64_t kMostLogprobs = 256;

/// The most tokens that the text after a prompt of this length may come to.
int64_t limit_after(int64_t length, std::optional<int64_t> most, const Settings& settings,
                    int64_t max_length) {
  if (most) return length + std::min(*most, max_length - length);
  const int64_t own = settings.max_length.value_or(0);
  return length < own && own < max_length ? own : max_length;
}

}  // namespace

Engine::Engine(std::shared_ptr<const Decoder> decoder, std::string settings,
               const SchedulerOptions& options)
    : scheduler_(std::make_shared<Scheduler>(std::move(decoder), options)),
      settings_(changed_settings("{}", settings)) {
  const Decoder& own = scheduler_->decoder();
  // A wrong setting is named now, and not at the first call.
  stop_tokens_ = Settings(own.vocabulary(), own.files().config, settings_).rules.stop;
  const Fields fields(own.vocabulary(), own.files().config, "{}");
  for (const char* name : {"bos_token_id", "decoder_start_token_id"}) {
    if (own.files().encoder && !fields.tokens(name).empty()) start_token_ = fields.tokens(name)[0];
  }
}

void Engine::check_prompt(const Tokens& prompt, const std::string& what) const {
  const int64_t vocabulary = decoder().vocabulary();
  for (size_t i = 0; i < prompt.size(); ++i) {
    if (prompt[i] >= 0 && prompt[i] < vocabulary) continue;
    fail(ErrorCode::InvalidArgument,
         "token {}, at position {} of {}, is out of range: the vocabulary has {} tokens", prompt[i],
         i, what, vocabulary);
  }
  if (prompt.empty() && !start_token_)
    fail(ErrorCode::InvalidArgument, "{} is empty; it needs at least one token", what);
  if (std::ssize(prompt) >= decoder().max_length()) {
    fail(ErrorCode::InvalidArgument,
         "{} has {} tokens, which leaves no room within the max_length of {}", what, prompt.size(),
         decoder().max_length());
  }
}

Tokens Engine::opening(const std::vector<Tokens>& places,
                       const std::shared_ptr<const Tensors>& context) const {
  Tokens prompt = {*start_token_};
  for (const Tokens& tokens : places) {
    Cursor cursor{.context = context};
    Read read{&cursor};
    while (tokens.size() > 1 && cursor.length < std::ssize(prompt)) {
      read.tokens = std::span(prompt).subspan(
          cursor.length, decoder().next_count(cursor.length, std::ssize(prompt)));
      decoder().read({&read, 1});
    }
    const auto* logits = reinterpret_cast<const float*>(read.logits.data);
    prompt.push_back(tokens.size() == 1 ? tokens[0]
                                        : std::ranges::max(tokens, {}, [&](Token token) {
                                            return logits[token];
                                          }));
    check_prompt(prompt, "the export's prompt");
  }
  return prompt;
}

std::vector<std::unique_ptr<Stream>> Engine::start(std::vector<Tokens> prompts,
                                                   const Request& request) const {
  const Decoder& model = decoder();
  const std::string given = changed_settings(settings_, request.settings);
  const Settings settings(model.vocabulary(), model.files().config, given);
  if (settings.beams.count > 1 && (request.logprobs || request.is_masked)) {
    fail(ErrorCode::Unsupported,
         "a beam search gives no log-probabilities and takes no mask; give num_beams=1");
  }
  if (request.logprobs && (*request.logprobs < 0 || *request.logprobs > kMostLogprobs))
    fail(ErrorCode::InvalidArgument, "logprobs must be from 0 to {}, not {}", kMostLogprobs,
         *request.logprobs);
  for (size_t row = 0; row < prompts.size(); ++row)
    check_prompt(prompts[row], prompts.size() == 1 ? "the prompt" : fmt::format("prompt {}", row));
  if (prompts.empty()) return {};
  std::vector<Tokens> places;
  if (std::ranges::any_of(prompts, &Tokens::empty))
    places = opening_of(model.vocabulary(), model.files().config, given);

  const std::optional<int64_t> most =
      request.max_new_tokens ? request.max_new_tokens : settings.max_new_tokens;
  const auto contexts = model.encode(request.encoder_inputs, prompts.size());
  std::vector<std::unique_ptr<Stream>> streams;
  for (size_t row = 0; row < prompts.size(); ++row) {
    Tokens prompt = prompts[row].empty() ? opening(places, contexts[row]) : std::move(prompts[row]);
    const int64_t length = std::ssize(prompt);
    const Text text{prompt, length, limit_after(length, most, settings, model.max_length())};
    auto ticket = std::make_shared<Ticket>();
    ticket->finish =
        ticket->job.emplace(model, settings, text, contexts[row], row, request.logprobs).finish();
    ticket->is_masked = request.is_masked;
    streams.push_back(std::make_unique<Stream>(scheduler_, std::move(ticket), std::move(prompt)));
  }
  return streams;
}

}  // namespace insitu::generation
