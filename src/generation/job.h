#pragma once

#include <variant>

#include "generation/beam_search.h"
#include "generation/prefixes.h"
#include "generation/sampler.h"

namespace insitu::generation {

enum class Finish : uint8_t { NotYet, Stop, Length };

/// One text from its prompt to its end: what the decoder must read next, and the tokens that follow
/// from the logits. It knows nothing of other texts or of threads.
class Job {
 public:
  /// `row` sets a text's random numbers apart from those of others with the same seed.
  Job(const Decoder& decoder, const Settings& settings, Text prompt,
      std::shared_ptr<const Tensors> context, uint32_t row, std::optional<int64_t> logprobs);

  Finish finish() const { return finish_; }
  int64_t reused_tokens() const { return reused_tokens_; }
  /// One, or one for each beam.
  size_t width() const { return branches_.size(); }
  /// How many tokens the decoder has yet to read before the next can be chosen.
  int64_t unread() const;
  bool has_logits() const { return !logits_.empty(); }
  /// The text so far, if drafted tokens may be read after it. Otherwise it is empty.
  std::span<const Token> draftable() const;
  /// How many drafted tokens it has room for.
  int64_t room_for_drafts() const;

  /// Appends what the decoder is to read in the next step. The reads point into this job.
  void add_reads(Prefixes& prefixes, Tokens drafts, std::vector<Read>& reads);
  /// Takes those reads back, once they have been made.
  void take_reads(Prefixes& prefixes, std::span<Read> reads);
  /// Chooses the tokens that the logits decide. `allowed` is empty, or has a flag for each token.
  std::vector<Choice> choose(std::span<const uint8_t> allowed);

 private:
  struct Branch {
    Tokens tokens;
    Cursor cursor;
  };

  std::vector<Choice> sample(Sampler& sampler, std::span<const uint8_t> allowed);
  std::vector<Choice> search(BeamSearch& beams);
  void append(Branch& branch, Token token) const;

  const Decoder& decoder_;
  int64_t prompt_length_;
  int64_t limit_;
  std::shared_ptr<const Tensors> context_;
  std::variant<Sampler, BeamSearch> chooser_;
  std::vector<Branch> branches_;
  Tokens drafts_;
  std::vector<Tensor> logits_;  ///< One for each branch, and then for each draft.
  bool has_begun_ = false;
  int64_t reused_tokens_ = 0;
  Finish finish_ = Finish::NotYet;
};

}  // namespace insitu::generation
