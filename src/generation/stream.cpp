#include "generation/stream.h"

#include "generation/scheduler.h"

namespace insitu::generation {

Stream::Stream(std::shared_ptr<Scheduler> scheduler, std::shared_ptr<Ticket> ticket, Tokens prompt)
    : scheduler_(std::move(scheduler)), ticket_(std::move(ticket)), prompt_(std::move(prompt)) {}

void Stream::read_whole() {
  const ForkSafeLock lock = scheduler_->lock();
  ticket_->is_read_whole = true;
  scheduler_->enroll(ticket_);
}

std::optional<Choice> Stream::next(std::span<const uint8_t> allowed) {
  const auto flags =
      static_cast<size_t>(ticket_->is_masked ? scheduler_->decoder().vocabulary() : 0);
  if (allowed.size() != flags)
    fail(ErrorCode::InvalidArgument, "the mask of allowed tokens has {} flags, not {}",
         allowed.size(), flags);
  {
    const ForkSafeLock lock = scheduler_->lock();
    if (ticket_->tokens.empty()) ticket_->allowed.assign(allowed.begin(), allowed.end());
    scheduler_->enroll(ticket_);
  }
  scheduler_->await_token(*ticket_);
  const ForkSafeLock lock = scheduler_->lock();
  if (ticket_->is_closed) return {};
  if (!ticket_->tokens.empty()) {
    Choice choice = std::move(ticket_->tokens.front());
    ticket_->tokens.pop_front();
    return choice;
  }
  if (ticket_->failure) std::rethrow_exception(ticket_->failure);
  return {};
}

void Stream::close() { scheduler_->close(*ticket_); }

Finish Stream::finish() const {
  const ForkSafeLock lock = scheduler_->lock();
  return ticket_->tokens.empty() ? ticket_->finish : Finish::NotYet;
}

int64_t Stream::reused_tokens() const {
  const ForkSafeLock lock = scheduler_->lock();
  return ticket_->reused_tokens;
}

}  // namespace insitu::generation
