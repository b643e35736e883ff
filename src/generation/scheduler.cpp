#include "generation/scheduler.h"

#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <map>

#include "support/interruption.h"

namespace insitu::generation {
namespace {

/// The most texts and beams in one step. Later texts wait for a place.
constexpr size_t kMostWidth = 64;
/// A text pauses once so many of its tokens are unread.
constexpr size_t kMostUnreadTokens = 32;
/// Beside the chunk of the earliest prompt, a step takes short prompts of up to so many tokens.
constexpr int64_t kShortPromptTokens = 128;

/// Returns when it is posted, or soon enough to notice Ctrl-C.
void sleep_on(sem_t& semaphore) {
  constexpr int64_t kNanoseconds = 20'000'000;
  constexpr int64_t kSecond = 1'000'000'000;
  timespec deadline{};
  clock_gettime(CLOCK_REALTIME, &deadline);
  deadline.tv_nsec += kNanoseconds;
  deadline.tv_sec += deadline.tv_nsec / kSecond;
  deadline.tv_nsec %= kSecond;
  sem_timedwait(&semaphore, &deadline);
}

bool has_news(const Ticket& ticket) { return !ticket.tokens.empty() || ticket.is_over(); }

}  // namespace

Scheduler::Scheduler(std::shared_ptr<const Decoder> decoder, const SchedulerOptions& options)
    : decoder_(std::move(decoder)),
      options_(options),
      prefixes_(std::make_unique<Prefixes>(*decoder_, options.prefix_bytes)) {}

Statistics Scheduler::statistics() const {
  const ForkSafeLock held = lock();
  return published_;
}

void Scheduler::enroll(const std::shared_ptr<Ticket>& ticket) {
  recover_from_fork();
  if (!ticket->is_over() && !std::exchange(ticket->is_enrolled, true)) tickets_.push_back(ticket);
}

void Scheduler::await_token(Ticket& ticket) {
  for (;; allow_interruption()) {
    std::optional<std::vector<Turn>> turns;
    {
      const ForkSafeLock held = lock();
      if (has_news(ticket)) return;
      if (try_to_lead()) {
        turns = choose_turns();
      } else {
        ++ticket.waiters;
      }
    }
    if (!turns) {
      sleep_on(ticket.wake);
      const ForkSafeLock held = lock();
      --ticket.waiters;
      continue;
    }
    std::exception_ptr interruption;
    try {
      take_step(*turns);
    } catch (...) {
      // It is this thread's own, such as Ctrl-C. The texts are whole, and another may go on.
      interruption = std::current_exception();
    }
    const ForkSafeLock held = lock();
    publish(*turns);
    stop_leading();
    if (interruption) std::rethrow_exception(interruption);
    if (has_news(ticket)) return;
  }
}

void Scheduler::close(Ticket& ticket) {
  const ForkSafeLock held = lock();
  if (std::exchange(ticket.is_closed, true)) return;
  sem_post(&ticket.wake);
  if (!ticket.is_enrolled) ticket.job.reset();
  // Otherwise the leader frees the text's state when its step is over.
  if (try_to_lead()) stop_leading();
}

bool Scheduler::try_to_lead() {
  recover_from_fork();
  return std::exchange(leader_, getpid()) == 0;
}

void Scheduler::recover_from_fork() {
  if (leader_ == 0 || leader_ == getpid()) return;
  // This is a child of `fork`, made in the middle of a step. What the step used may be in any
  // condition, so it is left as it is, and never freed.
  std::ignore = prefixes_.release();
  prefixes_ = std::make_unique<Prefixes>(*decoder_, options_.prefix_bytes);
  for (const std::shared_ptr<Ticket>& ticket : *new std::list(std::move(tickets_))) {
    ticket->failure = std::make_exception_ptr(
        Error("the process forked while another thread was generating this text"));
  }
  tickets_.clear();
  leader_ = 0;
}

std::vector<Scheduler::Turn> Scheduler::choose_turns() {
  std::vector<Turn> turns;
  size_t width = 0;
  std::optional<int64_t> prompt_room;
  for (const std::shared_ptr<Ticket>& ticket : tickets_) {
    if (ticket->is_over() || width >= kMostWidth) continue;
    const Job& job = *ticket->job;
    const bool may_choose = !ticket->is_masked || !ticket->allowed.empty();
    const bool is_ahead = !ticket->is_read_whole && ticket->tokens.size() >= kMostUnreadTokens;
    if (job.has_logits() ? !may_choose : is_ahead) continue;
    if (job.unread() > 1) {
      if (prompt_room && job.unread() > *prompt_room) continue;
      prompt_room = prompt_room ? *prompt_room - job.unread() : kShortPromptTokens;
    }
    width += job.width();
    turns.push_back({ticket, may_choose, ticket->allowed});
  }
  return turns;
}

void Scheduler::take_step(std::vector<Turn>& turns) {
  // A text that has waited for its mask gets its token at once, and is in time for the next step.
  const auto has_logits = [](const Turn& turn) { return turn.ticket->job->has_logits(); };
  if (std::ranges::any_of(turns, has_logits)) {
    std::ranges::for_each(turns, choose_tokens);
    return;
  }

  std::map<int, std::vector<Turn*>> groups;
  for (Turn& turn : turns) {
    // Where texts share a step, the weights are no longer what it waits for.
    const bool may_draft = options_.speculates && turns.size() == 1 && !turn.ticket->is_masked;
    attempt(turn, [&](Job& job) {
      Tokens drafts = may_draft ? drafter_.draft(job.draftable(), job.room_for_drafts()) : Tokens();
      job.add_reads(*prefixes_, std::move(drafts), turn.reads);
      groups[decoder_->group_of(turn.reads[0])].push_back(&turn);
    });
  }
  for (const auto& [group, members] : groups) {
    read_together(members);
    for (Turn* turn : members) choose_tokens(*turn);
  }
  if (turns.size() == 1 && turns[0].reads.size() > 1 && turns[0].reads[1].follows) {
    const int64_t drafted = std::ssize(turns[0].reads) - 1;
    const int64_t accepted = std::max<int64_t>(std::ssize(turns[0].chosen) - 1, 0);
    drafter_.note_outcome(drafted, accepted);
    counted_.drafted_tokens += drafted;
    counted_.accepted_tokens += accepted;
  }
}

void Scheduler::read_together(std::vector<Turn*> turns) {
  while (!turns.empty()) {
    std::vector<Read> reads;
    std::vector<Turn*> owners;
    for (Turn* turn : turns) {
      reads.insert(reads.end(), turn->reads.begin(), turn->reads.end());
      owners.resize(reads.size(), turn);
    }
    const auto start = std::chrono::steady_clock::now();
    try {
      decoder_->read(reads);
    } catch (const BatchError& error) {
      // No text has moved, so the others go on without this one. A wrong guess is nobody's fault.
      Turn& owner = *owners[error.position];
      if (reads[error.position].follows) {
        owner.reads.clear();
        owner.ticket->job->add_reads(*prefixes_, {}, owner.reads);
      } else {
        owner.failure = std::make_exception_ptr(error.cause);
        std::erase(turns, &owner);
      }
      continue;
    } catch (const Error& error) {
      if (error.code() == ErrorCode::Terminated) throw;
      for (Turn* turn : turns) turn->failure = std::current_exception();
      return;
    }
    const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
    if (turns.size() == 1 && turns[0]->ticket->job->width() == 1 && reads[0].tokens.size() == 1)
      drafter_.note_time(std::ssize(reads) - 1, taken.count());
    ++counted_.steps;
    for (const Read& read : reads) counted_.read_tokens += std::ssize(read.tokens);
    std::span rest(reads);
    for (Turn* turn : turns) {
      attempt(*turn, [&](Job& job) { job.take_reads(*prefixes_, rest.first(turn->reads.size())); });
      rest = rest.subspan(turn->reads.size());
    }
    return;
  }
}

void Scheduler::choose_tokens(Turn& turn) {
  if (turn.failure || !turn.may_choose || !turn.ticket->job->has_logits()) return;
  turn.has_chosen = true;
  attempt(turn, [&](Job& job) { turn.chosen = job.choose(turn.allowed); });
}

void Scheduler::attempt(Turn& turn, const std::function<void(Job&)>& work) {
  try {
    work(*turn.ticket->job);
  } catch (...) {
    turn.failure = std::current_exception();
  }
}

void Scheduler::publish(std::vector<Turn>& turns) {
  for (Turn& turn : turns) {
    Ticket& ticket = *turn.ticket;
    std::ranges::move(turn.chosen, std::back_inserter(ticket.tokens));
    if (turn.has_chosen) ticket.allowed.clear();
    ticket.failure = turn.failure;
    ticket.finish = ticket.job->finish();
    ticket.reused_tokens = ticket.job->reused_tokens();
  }
}

void Scheduler::stop_leading() {
  // Those with news wake to read it, and one other in case none of those comes back to lead.
  bool has_successor = false;
  for (const std::shared_ptr<Ticket>& ticket : tickets_) {
    if (ticket->waiters > 0 && (has_news(*ticket) || !std::exchange(has_successor, true)))
      sem_post(&ticket->wake);
    if (ticket->is_over()) ticket->job.reset();
  }
  std::erase_if(tickets_, [](const auto& ticket) { return ticket->is_over(); });
  counted_.prefix_bytes = prefixes_->trim();
  counted_.texts = std::ssize(tickets_);
  published_ = counted_;
  leader_ = 0;
}

}  // namespace insitu::generation
