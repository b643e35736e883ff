#include "generation/job.h"

#include <algorithm>

#include "generation/drafts.h"

namespace insitu::generation {
namespace {

std::span<float> floats_of(const Tensor& logits) {
  return {reinterpret_cast<float*>(logits.data), static_cast<size_t>(logits.element_count())};
}

std::variant<Sampler, BeamSearch> chooser_for(const Settings& settings, const Text& prompt,
                                              uint32_t row, std::optional<int64_t> logprobs) {
  if (settings.beams.count > 1) return BeamSearch(settings, prompt);
  return Sampler(settings, prompt, row, logprobs);
}

}  // namespace

Job::Job(const Decoder& decoder, const Settings& settings, Text prompt,
         std::shared_ptr<const Tensors> context, uint32_t row, std::optional<int64_t> logprobs)
    : decoder_(decoder),
      prompt_length_(prompt.length()),
      limit_(prompt.limit),
      context_(std::move(context)),
      chooser_(chooser_for(settings, prompt, row, logprobs)),
      branches_{{std::move(prompt.tokens), {.context = context_}}},
      finish_(limit_ > prompt_length_ ? Finish::NotYet : Finish::Length) {}

int64_t Job::unread() const { return std::ssize(branches_[0].tokens) - branches_[0].cursor.length; }

std::span<const Token> Job::draftable() const {
  const bool can = std::holds_alternative<Sampler>(chooser_) && branches_[0].cursor.takes_drafts;
  return can && unread() == 1 ? std::span(branches_[0].tokens) : std::span<const Token>();
}

int64_t Job::room_for_drafts() const {
  const int64_t length = std::ssize(branches_[0].tokens);
  // A text's last token is never read, and one that passes a switch is read anew.
  int64_t room = std::min(limit_ - 1 - length, kMostDraftedTokens);
  while (room > 0 && decoder_.last_switch(length + room) != decoder_.last_switch(length)) --room;
  return room;
}

void Job::add_reads(Prefixes& prefixes, Tokens drafts, std::vector<Read>& reads) {
  if (!std::exchange(has_begun_, true) && context_->empty()) {
    auto& [prompt, cursor] = branches_[0];
    prefixes.resume(cursor, prompt);
    reused_tokens_ = cursor.length;
    prefixes.offer(cursor, prompt);
  }
  for (auto& [tokens, cursor] : branches_) {
    const int64_t count = decoder_.next_count(cursor.length, std::ssize(tokens));
    reads.push_back({&cursor, std::span(tokens).subspan(cursor.length, count)});
  }
  drafts_ = std::move(drafts);
  for (const Token& token : drafts_) reads.push_back({&branches_[0].cursor, {&token, 1}, true});
}

void Job::take_reads(Prefixes& prefixes, std::span<Read> reads) {
  const auto& [tokens, cursor] = branches_[0];
  if (std::ssize(tokens) == prompt_length_ && drafts_.empty()) prefixes.offer(cursor, tokens);
  if (unread() > 0) return;
  for (Read& read : reads) logits_.push_back(std::move(read.logits));
}

void Job::append(Branch& branch, Token token) const {
  const int64_t length = std::ssize(branch.tokens);
  branch.tokens.push_back(token);
  if (decoder_.last_switch(length + 1) == length) branch.cursor = {.context = context_};
}

std::vector<Choice> Job::choose(std::span<const uint8_t> allowed) {
  auto* sampler = std::get_if<Sampler>(&chooser_);
  std::vector<Choice> chosen =
      sampler != nullptr ? sample(*sampler, allowed) : search(std::get<BeamSearch>(chooser_));
  logits_.clear();
  return chosen;
}

std::vector<Choice> Job::sample(Sampler& sampler, std::span<const uint8_t> allowed) {
  Branch& branch = branches_[0];
  std::vector<Choice> chosen;
  for (size_t i = 0; i < logits_.size(); ++i) {
    std::optional<Choice> choice = sampler.choose(floats_of(logits_[i]), allowed);
    if (!choice) {
      finish_ = Finish::Stop;
      break;
    }
    append(branch, chosen.emplace_back(std::move(*choice)).token);
    if (std::ssize(branch.tokens) == limit_) finish_ = Finish::Length;
    // The later logits count only if they follow the token that was really chosen.
    if (i == drafts_.size() || chosen.back().token != drafts_[i]) break;
  }
  if (const int64_t read = std::ssize(branch.tokens) - 1;
      finish_ == Finish::NotYet && branch.cursor.length > read) {
    branch.cursor.state->rewind(branch.cursor.state->length() - (branch.cursor.length - read));
    branch.cursor.length = read;
  }
  return chosen;
}

std::vector<Choice> Job::search(BeamSearch& beams) {
  std::vector<float> rows;
  for (const Tensor& logits : logits_)
    std::ranges::copy(floats_of(logits), std::back_inserter(rows));
  const std::vector<BeamSearch::Move> moves = beams.advance(rows);
  if (moves.empty()) {
    std::vector<Choice> best;
    for (const Token token : beams.best()) best.push_back({token});
    finish_ = prompt_length_ + std::ssize(best) < limit_ ? Finish::Stop : Finish::Length;
    return best;
  }
  // The first child of a beam takes its state over, and each other gets a copy.
  std::vector<Branch> children;
  std::vector<bool> is_taken(branches_.size());
  for (const auto& [parent, token] : moves) {
    Branch& child = children.emplace_back(branches_[parent]);
    if (is_taken[parent]) child.cursor.state = child.cursor.state->clone();
    is_taken[parent] = true;
    append(child, token);
  }
  branches_ = std::move(children);
  return {};
}

}  // namespace insitu::generation
