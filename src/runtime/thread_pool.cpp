#include "runtime/thread_pool.h"

#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <chrono>
#include <csignal>
#include <memory>
#include <mutex>
#include <vector>

#include "runtime/crew.h"
#include "runtime/float_mode.h"

// The threads of a launch form a binomial tree: thread 0 starts threads 4, 2 and 1, thread 4 starts
// 6 and 5, and so on. Each hands a child the tiles of that child's whole subtree, and later waits
// for that child alone. So no thread talks to more than a logarithm of the others.
namespace insitu {
namespace {

static_assert(kMostThreads == kMostWorkers + 1);

constexpr auto kSpinTime = std::chrono::microseconds(300);
constexpr int kSpinsPerRound = 256;
/// A thread that has waited for this many rounds lets any other have its core.
constexpr int kRoundsBeforeYield = 8;

void relax_cpu() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#else
  asm volatile("yield");
#endif
}

/// Tiles [front, back), which fit one atomic word.
struct alignas(8) TileRange {
  uint32_t front = 0;
  uint32_t back = 0;
};
using TileQueue = std::atomic<TileRange>;

/// A queue with a cache line to itself.
struct alignas(128) LoneQueue {
  TileQueue tiles{TileRange{}};
};

struct CallingThread {
  Crew crew;
  LoneQueue queue;
  Team host_team = nullptr;
  bool runs_tiles = false;  ///< Its crew is busy, so a launch from within a tile runs alone.
};

struct PoolLaunch {
  abi::Context* context = nullptr;
  abi::Task task = nullptr;
  const int64_t* arguments = nullptr;
  CallingThread* caller = nullptr;
  FloatMode mode;
  uint32_t tiles = 0;
  uint32_t threads = 0;

  uint32_t first_tile_of(uint32_t thread) const {
    return static_cast<uint32_t>(ceil_divide(int64_t{tiles} * thread, threads));
  }
};

/// All that passes between a worker and its parent, on one cache line.
struct alignas(128) Mailbox {
  /// The parent makes an offer, and takes it back if it finishes before the worker has come. So a
  /// launch never waits for a thread that holds no tile.
  enum Status : uint32_t { Idle, Asleep, Offered, Working };  // NOLINT(performance-enum-size)
  std::atomic<Status> status{Idle};
  uint32_t thread = 0;
  TileQueue tiles{TileRange{}};
  PoolLaunch launch;

  bool change(Status from, Status to) { return status.compare_exchange_strong(from, to); }
  void futex(int operation, uint32_t value) {
    syscall(SYS_futex, &status, operation, value, nullptr, nullptr, 0);
  }
};

struct Pool {
  std::array<Mailbox, kMostWorkers> mailboxes;
  std::atomic<int64_t> started = 0;  ///< Changed only under the mutex.
  std::mutex mutex;
};

constinit Pool the_pool;
constinit thread_local CallingThread this_caller;

/// Its victims lie a power of two ahead of it, and so include its children. It therefore never
/// leaves a tile with a child that has not come.
bool steal_tiles(uint32_t thief, uint32_t threads, const auto& queue_of) {
  for (uint32_t distance = 1; distance < threads; distance *= 2) {
    TileQueue& victim = queue_of((thief + distance) % threads);
    for (TileRange range = victim.load(); range.front < range.back;) {
      const uint32_t middle = range.front + (range.back - range.front) / 2;
      if (victim.compare_exchange_weak(range, {range.front, middle})) {
        queue_of(thief).store({middle, range.back}, std::memory_order_relaxed);
        return true;
      }
    }
  }
  return false;
}

void run_share(const PoolLaunch& launch, uint32_t thread, const auto& queue_of) {
  TileQueue& own = queue_of(thread);
  int64_t previous = -1;
  do {
    for (TileRange range = own.load(); range.front < range.back;) {
      if (!own.compare_exchange_weak(range, {range.front + 1, range.back})) continue;
      launch.task(launch.context, launch.arguments, range.front, previous, thread);
      previous = range.front++;
    }
  } while (steal_tiles(thread, launch.threads, queue_of));
}

/// Takes the tiles from `first` on out of a queue, from which others may be stealing.
TileRange split_off(TileQueue& queue, uint32_t first) {
  for (TileRange range = queue.load();;) {
    const uint32_t cut = std::clamp(first, range.front, range.back);
    if (queue.compare_exchange_weak(range, {range.front, cut})) return {cut, range.back};
  }
}

void offer(Mailbox& mailbox, const PoolLaunch& launch, uint32_t thread, TileRange tiles) {
  mailbox.launch = launch;
  mailbox.thread = thread;
  mailbox.tiles.store(tiles, std::memory_order_relaxed);
  if (mailbox.status.exchange(Mailbox::Offered) == Mailbox::Asleep)
    mailbox.futex(FUTEX_WAKE_PRIVATE, 1);
}

void await_worker(Mailbox& mailbox) {
  if (mailbox.status == Mailbox::Offered && mailbox.change(Mailbox::Offered, Mailbox::Idle)) return;
  for (int64_t spin = 1; mailbox.status == Mailbox::Working; ++spin, relax_cpu()) {
    // The worker may be waiting for this very core.
    if (spin % (kRoundsBeforeYield * kSpinsPerRound) == 0) sched_yield();
  }
}

/// Returns when the tiles that were in this thread's queue are done, or are with a thread of the
/// launch that is still at work.
void run_subtree(const PoolLaunch& launch, uint32_t thread) {
  const auto mailbox_of = [&](uint32_t each) -> Mailbox& {
    return the_pool.mailboxes[launch.caller->crew.worker(each - 1)];
  };
  const auto queue_of = [&](uint32_t each) -> TileQueue& {
    return each == 0 ? launch.caller->queue.tiles : mailbox_of(each).tiles;
  };
  const uint32_t lowest_bit = thread == 0 ? launch.threads : thread & -thread;
  const uint32_t span = std::min(lowest_bit, launch.threads - thread);
  for (uint32_t step = std::bit_floor(span - 1); step > 0; step /= 2) {
    const uint32_t child = thread + step;
    offer(mailbox_of(child), launch, child,
          split_off(queue_of(thread), launch.first_tile_of(child)));
  }
  run_share(launch, thread, queue_of);
  for (uint32_t step = 1; step < span; step *= 2) await_worker(mailbox_of(thread + step));
}

/// A team that is smaller than was asked for also takes the shares of those who are missing. Its
/// size does not follow the count of tiles, because libgomp ends the threads that a launch leaves
/// out.
void run_on_team(const PoolLaunch& launch) {
  thread_local std::vector<LoneQueue> queues;
  if (queues.size() < launch.threads) queues = std::vector<LoneQueue>(launch.threads);
  for (uint32_t thread = 0; thread < launch.threads; ++thread) {
    queues[thread].tiles.store({launch.first_tile_of(thread), launch.first_tile_of(thread + 1)},
                               std::memory_order_relaxed);
  }
  struct Shares {
    const PoolLaunch& launch;
    LoneQueue* queues;
    std::atomic<uint32_t> next = 0;
  } shares{launch, queues.data()};
  const auto work = [](void* data) {
    Shares& shared = *static_cast<Shares*>(data);
    const ScopedFloatMode mode(shared.launch.mode);
    const auto queue_of = [&](uint32_t each) -> TileQueue& { return shared.queues[each].tiles; };
    for (uint32_t thread = shared.next++; thread < shared.launch.threads; thread = shared.next++)
      run_share(shared.launch, thread, queue_of);
  };
  launch.caller->host_team(work, &shares, static_cast<unsigned>(launch.context->threads), 0);
}

void await_offer(Mailbox& mailbox) {
  auto deadline = std::chrono::steady_clock::time_point::min();
  for (int64_t round = 0;; ++round) {
    for (int spin = 0; spin < kSpinsPerRound; ++spin, relax_cpu()) {
      if (mailbox.status.load(std::memory_order_relaxed) == Mailbox::Offered &&
          mailbox.change(Mailbox::Offered, Mailbox::Working)) {
        return;
      }
    }
    const auto now = std::chrono::steady_clock::now();
    if (round == 0) deadline = now + kSpinTime;
    if (round >= kRoundsBeforeYield) sched_yield();
    if (now > deadline && mailbox.change(Mailbox::Idle, Mailbox::Asleep)) {
      while (mailbox.status == Mailbox::Asleep) mailbox.futex(FUTEX_WAIT_PRIVATE, Mailbox::Asleep);
      round = -1;
    }
  }
}

void* serve_launches(void* own_mailbox) {
  Mailbox& mailbox = *static_cast<Mailbox*>(own_mailbox);
  pthread_setname_np(pthread_self(), "insitu");
  while (true) {
    await_offer(mailbox);
    const PoolLaunch launch = mailbox.launch;
    const ScopedFloatMode mode(launch.mode);
    run_subtree(launch, mailbox.thread);
    mailbox.status.store(Mailbox::Idle, std::memory_order_release);
  }
}

void forget_workers_in_child() {
  for (Mailbox& mailbox : the_pool.mailboxes) {
    mailbox.status = Mailbox::Idle;
    mailbox.tiles = TileRange{};
  }
  the_pool.started = 0;
  std::construct_at(&the_pool.mutex);
  this_caller.crew.forget_other_threads();
}

const int kForkHandler = pthread_atfork(nullptr, nullptr, forget_workers_in_child);

/// A worker that the system refuses is one that never comes, so others take its tiles.
void start_workers(int64_t count) {
  if (the_pool.started >= count || kForkHandler != 0) return;
  const std::lock_guard lock(the_pool.mutex);
  // Signals are for the host's own threads.
  sigset_t blocked;
  sigset_t before;
  sigfillset(&blocked);
  for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL}) sigdelset(&blocked, fault);
  pthread_sigmask(SIG_SETMASK, &blocked, &before);
  for (pthread_t worker{}; the_pool.started < count; ++the_pool.started) {
    Mailbox* mailbox = &the_pool.mailboxes[the_pool.started];
    if (pthread_create(&worker, nullptr, serve_launches, mailbox) != 0) break;
    pthread_detach(worker);
  }
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
}

/// How many of `threads` the caller gets for its next launch.
int64_t gather_threads(CallingThread& caller, int64_t threads) {
  if (caller.host_team != nullptr) return threads;
  Crew& crew = caller.crew;
  // Workers are hired in rising order, so the last is the highest of the new ones.
  if (crew.adjust(threads)) start_workers(crew.worker(crew.size() - 1) + 1);
  return std::min(threads, crew.size() + 1);
}

}  // namespace

void reserve_threads(int64_t threads, int64_t cores) {
  Crew::share_cores(cores);
  start_workers(threads - 1);
}

ScopedCaller::ScopedCaller() { this_caller.crew.enter(); }

ScopedCaller::~ScopedCaller() { this_caller.crew.leave(); }

void use_team(Team team) { this_caller.host_team = team; }

void run_tiles(abi::Context* context, abi::Task task, const int64_t* arguments, int64_t tiles) {
  const auto run_alone = [&] {
    for (int64_t tile = 0; tile < tiles; ++tile) task(context, arguments, tile, tile - 1, 0);
  };
  CallingThread& caller = this_caller;
  if (caller.runs_tiles) return run_alone();
  if (tiles <= 1 || context->threads <= 1 || tiles > UINT32_MAX) {
    caller.crew.make_room();
    return run_alone();
  }
  const ScopedCaller entered;
  const int64_t threads = gather_threads(caller, std::min(context->threads, kMostThreads));
  const PoolLaunch launch{.context = context,
                          .task = task,
                          .arguments = arguments,
                          .caller = &caller,
                          .mode = FloatMode::of_this_thread(),
                          .tiles = static_cast<uint32_t>(tiles),
                          .threads = static_cast<uint32_t>(std::min(threads, tiles))};
  caller.runs_tiles = true;
  if (threads == 1) {
    run_alone();
  } else if (caller.host_team != nullptr) {
    run_on_team(launch);
  } else {
    caller.queue.tiles.store({0, launch.tiles}, std::memory_order_relaxed);
    run_subtree(launch, 0);
  }
  caller.runs_tiles = false;
}

}  // namespace insitu
