#include "runtime/thread_pool.h"

#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <csignal>

#include "runtime/float_mode.h"

namespace insitu {
namespace {

constexpr auto kSpinTime = std::chrono::microseconds(300);
constexpr int kSpinsPerRound = 256;

void relax_cpu() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#else
  asm volatile("yield");
#endif
}

struct Launch {
  abi::Context* context = nullptr;
  abi::Task task = nullptr;
  const int64_t* arguments = nullptr;
  int64_t threads = 0;
  FloatMode mode;
};

/// Tiles [front, back), which fit one atomic word.
struct alignas(8) TileRange {
  uint32_t front = 0;
  uint32_t back = 0;
};

/// All that passes between the caller and one worker, on one cache line.
struct alignas(128) Mailbox {
  /// The caller makes an offer, and takes it back if it finishes before the worker has come. So a
  /// launch never waits for a thread that holds no tile.
  enum Status : uint32_t { Idle, Asleep, Offered, Working };  // NOLINT(performance-enum-size)
  std::atomic<Status> status{Idle};
  std::atomic<TileRange> tiles{TileRange{}};
  Launch launch;

  bool change(Status from, Status to) { return status.compare_exchange_strong(from, to); }
  void futex(int operation, uint32_t value) {
    syscall(SYS_futex, &status, operation, value, nullptr, nullptr, 0);
  }
};

struct Pool {
  std::array<Mailbox, kMostThreads> mailboxes;
  std::atomic<bool> busy{false};
  int64_t threads = 1;  ///< Changed only by whoever set `busy`.
};

constinit Pool the_pool;
constinit thread_local Team host_team = nullptr;

bool steal_tiles(int64_t thief, int64_t threads) {
  for (int64_t distance = 1; distance < threads; ++distance) {
    std::atomic<TileRange>& victim = the_pool.mailboxes[(thief + distance) % threads].tiles;
    for (TileRange range = victim.load(); range.front < range.back;) {
      const uint32_t middle = range.front + (range.back - range.front) / 2;
      if (victim.compare_exchange_weak(range, {range.front, middle})) {
        the_pool.mailboxes[thief].tiles.store({middle, range.back}, std::memory_order_relaxed);
        return true;
      }
    }
  }
  return false;
}

void run_share(const Launch& launch, int64_t thread) {
  std::atomic<TileRange>& own = the_pool.mailboxes[thread].tiles;
  int64_t previous = -1;
  do {
    for (TileRange range = own.load(); range.front < range.back;) {
      if (!own.compare_exchange_weak(range, {range.front + 1, range.back})) continue;
      launch.task(launch.context, launch.arguments, range.front, previous, thread);
      previous = range.front++;
    }
  } while (steal_tiles(thread, launch.threads));
}

/// A team that is smaller than was asked for steals the shares of those who are missing. Its size
/// does not follow the count of tiles, because libgomp ends the threads that a launch leaves out.
void run_on_team(const Launch& launch) {
  struct Shares {
    const Launch& launch;
    std::atomic<int64_t> next = 0;
  } shares{launch};
  const auto work = [](void* data) {
    auto& [launch, next] = *static_cast<Shares*>(data);
    const ScopedFloatMode mode(launch.mode);
    if (const int64_t thread = next++; thread < launch.threads) run_share(launch, thread);
  };
  host_team(work, &shares, static_cast<unsigned>(launch.context->threads), 0);
}

void await_offer(Mailbox& mailbox) {
  auto deadline = std::chrono::steady_clock::time_point::min();
  for (bool first_round = true;; first_round = false) {
    for (int spin = 0; spin < kSpinsPerRound; ++spin, relax_cpu()) {
      if (mailbox.status.load(std::memory_order_relaxed) == Mailbox::Offered &&
          mailbox.change(Mailbox::Offered, Mailbox::Working)) {
        return;
      }
    }
    const auto now = std::chrono::steady_clock::now();
    if (first_round) deadline = now + kSpinTime;
    if (now > deadline && mailbox.change(Mailbox::Idle, Mailbox::Asleep)) {
      while (mailbox.status == Mailbox::Asleep) mailbox.futex(FUTEX_WAIT_PRIVATE, Mailbox::Asleep);
      deadline = std::chrono::steady_clock::now() + kSpinTime;
    }
  }
}

void* serve_launches(void* own_mailbox) {
  Mailbox& mailbox = *static_cast<Mailbox*>(own_mailbox);
  pthread_setname_np(pthread_self(), "insitu");
  while (true) {
    await_offer(mailbox);
    const Launch launch = mailbox.launch;
    const ScopedFloatMode mode(launch.mode);
    run_share(launch, &mailbox - the_pool.mailboxes.data());
    mailbox.status.store(Mailbox::Idle, std::memory_order_release);
  }
}

void await_worker(Mailbox& mailbox) {
  if (mailbox.status == Mailbox::Offered && mailbox.change(Mailbox::Offered, Mailbox::Idle)) return;
  for (int64_t spin = 1; mailbox.status == Mailbox::Working; ++spin, relax_cpu()) {
    // The worker may be waiting for this very core.
    if (spin % (8 * kSpinsPerRound) == 0) sched_yield();
  }
}

void forget_workers_in_child() {
  for (int64_t i = 0; i < the_pool.threads; ++i) {
    the_pool.mailboxes[i].status = Mailbox::Idle;
    the_pool.mailboxes[i].tiles = TileRange{};
  }
  the_pool.threads = 1;
  the_pool.busy = false;
}

const int kForkHandler = pthread_atfork(nullptr, nullptr, forget_workers_in_child);

/// If the system refuses a thread, the pool makes do with those that it has.
void start_workers(int64_t threads) {
  if (the_pool.threads >= threads || kForkHandler != 0) return;
  // Signals are for the host's own threads.
  sigset_t blocked;
  sigset_t before;
  sigfillset(&blocked);
  for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL}) sigdelset(&blocked, fault);
  pthread_sigmask(SIG_SETMASK, &blocked, &before);
  for (pthread_t worker{}; the_pool.threads < threads; ++the_pool.threads) {
    Mailbox* mailbox = &the_pool.mailboxes[the_pool.threads];
    if (pthread_create(&worker, nullptr, serve_launches, mailbox) != 0) break;
    pthread_detach(worker);
  }
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
}

}  // namespace

void reserve_threads(int64_t threads) {
  if (the_pool.busy.exchange(true)) return;
  start_workers(threads);
  the_pool.busy = false;
}

void use_team(Team team) { host_team = team; }

void run_tiles(abi::Context* context, abi::Task task, const int64_t* arguments, int64_t tiles) {
  if (tiles <= 1 || context->threads <= 1 || tiles > UINT32_MAX || the_pool.busy.exchange(true)) {
    for (int64_t tile = 0; tile < tiles; ++tile) task(context, arguments, tile, tile - 1, 0);
    return;
  }
  start_workers(context->threads);
  const Launch launch{context, task, arguments,
                      std::min({context->threads, the_pool.threads, tiles}),
                      FloatMode::of_this_thread()};
  const auto start_of = [&](int64_t thread) {
    return static_cast<uint32_t>((tiles * thread + launch.threads - 1) / launch.threads);
  };
  for (int64_t thread = 0; thread < launch.threads; ++thread) {
    Mailbox& mailbox = the_pool.mailboxes[thread];
    mailbox.tiles.store({start_of(thread), start_of(thread + 1)}, std::memory_order_relaxed);
    if (thread == 0 || host_team != nullptr) continue;
    mailbox.launch = launch;
    if (mailbox.status.exchange(Mailbox::Offered) == Mailbox::Asleep) {
      mailbox.futex(FUTEX_WAKE_PRIVATE, 1);
    }
  }
  if (host_team != nullptr) {
    run_on_team(launch);
  } else {
    run_share(launch, 0);
    for (int64_t thread = 1; thread < launch.threads; ++thread) {
      await_worker(the_pool.mailboxes[thread]);
    }
  }
  the_pool.busy.store(false, std::memory_order_release);
}

}  // namespace insitu
