#pragma once

#include <semaphore.h>

#include <deque>
#include <exception>

#include "generation/job.h"

namespace insitu::generation {

class Scheduler;

/// A job, and what passes between it and its reader. The Scheduler's lock guards all but the job.
struct Ticket {
  Ticket() { sem_init(&wake, 0, 0); }
  Ticket(const Ticket&) = delete;
  Ticket& operator=(const Ticket&) = delete;
  ~Ticket() { sem_destroy(&wake); }

  /// Only the thread that takes a step may use it. It is dropped when the text is over.
  std::optional<Job> job;

  bool is_masked = false;
  std::vector<uint8_t> allowed;  ///< For the next token, once the reader has given it.
  bool is_read_whole = false;    ///< The reader wants every token, so the job never waits for it.
  bool is_enrolled = false;
  bool is_closed = false;
  std::deque<Choice> tokens;  ///< Chosen, and not yet read.
  Finish finish = Finish::NotYet;
  std::exception_ptr failure;
  int64_t reused_tokens = 0;

  int waiters = 0;
  /// Unlike a condition variable, a semaphore is whole in a child of `fork`.
  sem_t wake{};

  bool is_over() const { return is_closed || finish != Finish::NotYet || failure; }
};

/// The new tokens of one text. Dropping it frees the text's place.
class Stream {
 public:
  Stream(std::shared_ptr<Scheduler> scheduler, std::shared_ptr<Ticket> ticket, Tokens prompt);
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;
  ~Stream() { close(); }

  /// With the tokens that the export or the model put in place of an empty one.
  const Tokens& prompt() const { return prompt_; }
  /// Lets the text run to its end in the steps of others, without waiting to be read.
  void read_whole();
  /// Waits for the next token, and meanwhile takes steps for all texts. Gives none at the end. A
  /// masked stream needs a flag for each token of the vocabulary, and others take none.
  std::optional<Choice> next(std::span<const uint8_t> allowed = {});
  /// Any thread may call it. A `next` that is waiting then gives none.
  void close();
  /// Why the text has ended, once its last token has been read.
  Finish finish() const;
  /// How many of the prompt's tokens were not read again.
  int64_t reused_tokens() const;

 private:
  std::shared_ptr<Scheduler> scheduler_;
  std::shared_ptr<Ticket> ticket_;
  Tokens prompt_;
};

}  // namespace insitu::generation
