#pragma once

#include <sys/types.h>

#include <mutex>

#include "generation/drafts.h"
#include "generation/stream.h"
#include "support/fork.h"

namespace insitu::generation {

struct SchedulerOptions {
  int64_t prefix_bytes = int64_t{512} << 20;  ///< The most that kept prefixes may hold.
  bool speculates = true;
};

/// What a generator has done so far.
struct Statistics {
  int64_t steps = 0;        ///< Batches of calls of the decoder.
  int64_t read_tokens = 0;  ///< With those of prompts, and with drafts.
  int64_t drafted_tokens = 0;
  int64_t accepted_tokens = 0;
  int64_t texts = 0;  ///< Those that hold a place now.
  int64_t prefix_bytes = 0;
};

/// Continuous batching: each step serves every text that is ready for one.
///
/// It has no thread of its own. One of the readers that wait for a token takes the next step for
/// all, so a text costs nothing while nobody reads, and Ctrl-C and `fork` need no special care.
class Scheduler {
 public:
  Scheduler(std::shared_ptr<const Decoder> decoder, const SchedulerOptions& options);

  const Decoder& decoder() const { return *decoder_; }
  Statistics statistics() const;

  /// Guards the tickets.
  ForkSafeLock lock() const { return ForkSafeLock(mutex_); }
  /// Lets the text take part in steps from now on. It needs the lock.
  void enroll(const std::shared_ptr<Ticket>& ticket);
  /// Returns once the ticket has a token or is over.
  void await_token(Ticket& ticket);
  void close(Ticket& ticket);

 private:
  /// A text's part in the step in hand.
  struct Turn {
    std::shared_ptr<Ticket> ticket;
    bool may_choose = true;  ///< It has its mask, or needs none.
    std::vector<uint8_t> allowed;
    std::vector<Read> reads;
    std::vector<Choice> chosen;
    std::exception_ptr failure;
    bool has_chosen = false;
  };

  // These need the lock.
  bool try_to_lead();
  void recover_from_fork();
  std::vector<Turn> choose_turns();
  void publish(std::vector<Turn>& turns);
  void stop_leading();

  // Only the leader calls these, and it does so without the lock.
  void take_step(std::vector<Turn>& turns);
  void read_together(std::vector<Turn*> turns);
  static void choose_tokens(Turn& turn);
  /// Does work for one text, whose failure is that text's alone.
  static void attempt(Turn& turn, const std::function<void(Job&)>& work);

  const std::shared_ptr<const Decoder> decoder_;
  const SchedulerOptions options_;

  // These are the leader's.
  std::unique_ptr<Prefixes> prefixes_;
  Drafter drafter_;
  Statistics counted_;

  mutable std::mutex mutex_;
  std::list<std::shared_ptr<Ticket>> tickets_;  ///< The earliest is first.
  pid_t leader_ = 0;                            ///< The process of the thread that takes a step.
  Statistics published_;
};

}  // namespace insitu::generation
