#include "insitu/generation.h"

#include "capi/dlpack.h"
#include "capi/errors.h"
#include "generation/engine.h"
#include "runtime/float_mode.h"
#include "session/cache_folder.h"

struct insitu_generator : insitu::generation::Engine {
  using Engine::Engine;
};

struct insitu_stream {
  std::unique_ptr<insitu::generation::Stream> tokens;
  size_t mask_length = 0;
  std::vector<insitu_logprob> likeliest;
};

namespace insitu::generation {
namespace {

std::string text_or(const char* text, const char* otherwise) {
  return text != nullptr ? text : otherwise;
}

insitu_generator* open_generator(const char* path, const insitu_generator_options& given) {
  DecoderOptions options{.compile = {.state_dtype = text_or(given.state_dtype, ""),
                                     .threads = given.threads,
                                     .weights = text_or(given.weights, "")},
                         .cache = {choose_cache_folder(CacheUse::Default)}};
  if (given.max_length != 0) options.max_length = given.max_length;
  SchedulerOptions scheduling{.speculates = given.no_speculation == 0};
  if (given.prefix_bytes != 0) scheduling.prefix_bytes = std::max<int64_t>(given.prefix_bytes, 0);
  return new insitu_generator(std::make_shared<Decoder>(read_export(path), options),
                              text_or(given.settings, "{}"), scheduling);
}

insitu_stream* open_stream(const Engine& engine, const insitu_request& given) {
  Request request{.settings = text_or(given.settings, "{}"), .is_masked = given.is_masked != 0};
  if (given.max_new_tokens < 0) fail(ErrorCode::InvalidArgument, "max_new_tokens is negative");
  if (given.max_new_tokens > 0) request.max_new_tokens = given.max_new_tokens;
  if (given.with_logprobs != 0) request.logprobs = given.likeliest_count;
  if (given.encoder_input_count > 0) request.encoder_inputs.emplace();
  for (size_t i = 0; i < given.encoder_input_count; ++i) {
    const auto& [name, tensor] = present(given.encoder_inputs, "encoder_inputs")[i];
    present(name, "encoder_inputs[i].name");
    (*request.encoder_inputs)[name] = DlpackReader().read(tensor, name).to_tensor();
  }
  if (given.prompt_length > 0) present(given.prompt, "prompt");
  const Tokens prompt(given.prompt, given.prompt + given.prompt_length);
  return new insitu_stream{std::move(engine.start({prompt}, request)[0]),
                           static_cast<size_t>(engine.decoder().vocabulary())};
}

insitu_token next_token(insitu_stream& stream, const uint8_t* allowed) {
  const std::optional<Choice> choice =
      stream.tokens->next({allowed, allowed != nullptr ? stream.mask_length : 0});
  if (!choice) return {.id = -1};
  stream.likeliest.clear();
  for (const auto& [id, logprob] : choice->likeliest) stream.likeliest.push_back({id, logprob});
  return {choice->token, choice->logprob, stream.likeliest.data(), stream.likeliest.size()};
}

/// Constants are folded, and tokens drawn, in one mode whatever the caller's is.
insitu_status in_standard_mode(const auto& work) noexcept {
  const ScopedFloatMode mode(FloatMode::standard());
  return reporting_errors(work);
}

}  // namespace
}  // namespace insitu::generation

using insitu::present;
using insitu::generation::in_standard_mode;

insitu_status insitu_generator_open(const char* path, const insitu_generator_options* options,
                                    insitu_generator** generator) {
  return in_standard_mode([&] {
    *present(generator, "generator") = nullptr;
    *generator = insitu::generation::open_generator(
        present(path, "path"), options != nullptr ? *options : insitu_generator_options{});
  });
}

void insitu_generator_free(insitu_generator* generator) { delete generator; }

int64_t insitu_generator_vocabulary_size(const insitu_generator* generator) {
  return generator != nullptr ? generator->decoder().vocabulary() : 0;
}

int64_t insitu_generator_max_length(const insitu_generator* generator) {
  return generator != nullptr ? generator->decoder().max_length() : 0;
}

insitu_status insitu_stream_open(const insitu_generator* generator, const insitu_request* request,
                                 insitu_stream** stream) {
  return in_standard_mode([&] {
    *present(stream, "stream") = nullptr;
    *stream = insitu::generation::open_stream(*present(generator, "generator"),
                                              *present(request, "request"));
  });
}

insitu_status insitu_stream_next(insitu_stream* stream, const uint8_t* allowed,
                                 insitu_token* token) {
  return in_standard_mode([&] {
    *present(token, "token") = {.id = -1};
    *token = insitu::generation::next_token(*present(stream, "stream"), allowed);
  });
}

insitu_finish insitu_stream_finish(const insitu_stream* stream) {
  return stream != nullptr ? static_cast<insitu_finish>(stream->tokens->finish())
                           : INSITU_FINISH_NONE;
}

int64_t insitu_stream_reused_tokens(const insitu_stream* stream) {
  return stream != nullptr ? stream->tokens->reused_tokens() : 0;
}

void insitu_stream_cancel(insitu_stream* stream) {
  if (stream != nullptr) stream->tokens->close();
}

void insitu_stream_free(insitu_stream* stream) { delete stream; }
