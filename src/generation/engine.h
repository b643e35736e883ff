#pragma once

#include "generation/scheduler.h"

namespace insitu::generation {

/// What the texts of one call have in common.
struct Request {
  std::string settings = "{}";  ///< A JSON object of those that the call changes.
  std::optional<int64_t> max_new_tokens;
  /// The encoder's inputs, with a row for each prompt or one for all.
  std::optional<Tensors> encoder_inputs;
  /// Gives each token its log-probability, and those of so many of the likeliest.
  std::optional<int64_t> logprobs;
  bool is_masked = false;  ///< The reader says before each token which ones are allowed.
};

/// Generates texts with one language model, for any number of threads at once.
///
/// A text follows from its own prompt and settings alone. The decoder gives each text the bits that
/// it would get in a new engine, whatever was asked before and whatever runs beside it.
class Engine {
 public:
  /// `settings` is a JSON object of those that take the place of the export's own.
  Engine(std::shared_ptr<const Decoder> decoder, std::string settings,
         const SchedulerOptions& options = {});

  const Decoder& decoder() const { return scheduler_->decoder(); }
  const Tokens& stop_tokens() const { return stop_tokens_; }
  Statistics statistics() const { return scheduler_->statistics(); }

  /// A stream for each prompt. It tests the request and runs the encoder at once, and reads a
  /// prompt once its stream is first read. The streams may outlive the engine.
  std::vector<std::unique_ptr<Stream>> start(std::vector<Tokens> prompts,
                                             const Request& request) const;

 private:
  void check_prompt(const Tokens& prompt, const std::string& what) const;
  /// The start token, and one for each place. Where a place has several, the model chooses.
  Tokens opening(const std::vector<Tokens>& places,
                 const std::shared_ptr<const Tensors>& context) const;

  std::shared_ptr<Scheduler> scheduler_;
  std::string settings_;
  Tokens stop_tokens_;
  std::optional<Token> start_token_;
};

}  // namespace insitu::generation
