#include "runtime/lockstep.h"

#include <algorithm>
#include <deque>
#include <limits>
#include <map>

#include "runtime/fiber.h"
#include "runtime/float_mode.h"
#include "runtime/frame.h"
#include "runtime/shared_launch.h"
#include "runtime/thread_pool.h"
#include "support/interruption.h"

namespace insitu {
namespace {

constexpr int64_t kPastAllSteps = std::numeric_limits<int64_t>::max();
/// A call pauses after so many steps of one tile in any case, so that a long loop can be stopped.
constexpr int64_t kMostStepsInRow = 1024;

/// A call on its fiber. It runs steps of one tile by itself, and pauses at any other.
struct Runner : abi::Context {
  Runner(Call& started, const abi::Context& context, void* stack)
      : abi::Context(context), call(started), program(call.program()), fiber(stack, enter, this) {
    launch = request_launch;
    builtin = request_builtin;
  }

  static void enter(void* self) {
    Runner& runner = *static_cast<Runner*>(self);
    runner.call.entry()(&runner);
    runner.step = kPastAllSteps;
  }

  static void request_launch(abi::Context* context, abi::Task task, const int64_t* arguments,
                             int64_t tiles, int64_t step) {
    Runner& self = *static_cast<Runner*>(context);
    if (tiles <= 0) return;
    if (tiles == 1 && step < self.limit && self.program.steps[step].join < 0 &&
        ++self.steps_in_row < kMostStepsInRow) {
      return task(context, arguments, 0, -1, 0);
    }
    self.pause_at(step, {context, task, arguments, tiles});
  }

  static void request_builtin(abi::Context* context, int64_t builtin, const int64_t* parameters,
                              void* const* tensors) {
    Runner& self = *static_cast<Runner*>(context);
    self.builtin_number = builtin;
    self.builtin_tensors = tensors;
    // Code of the first version does not number a builtin's step.
    self.pause_at(std::max((builtin >> abi::kBuiltinBits) - 1, self.step),
                  {.context = context, .arguments = parameters});
  }

  void pause_at(int64_t at, const Launch& request) {
    step = at;
    pending = request;
    steps_in_row = 0;
    fiber.pause();
  }

  bool is_sure() const {
    return step == kPastAllSteps || (program.sure_step >= 0 && step >= program.sure_step);
  }

  Call& call;
  const Program& program;
  Fiber fiber;
  Runner* follower = nullptr;
  bool is_ready = true;  ///< Its pending step has run.
  int64_t step = 0;
  int64_t limit = 0;  ///< From this step on it runs none by itself.
  int64_t steps_in_row = 0;
  Launch pending;  ///< It has no task if the step is a builtin.
  int64_t builtin_number = 0;
  void* const* builtin_tensors = nullptr;
};

class Lockstep {
 public:
  explicit Lockstep(std::span<Call* const> calls) : frame_(calls[0]->frame()) {
    int64_t bytes = 0;
    const auto padded = [](const Call* call) {
      return round_up(call->workspace_bytes(), abi::kArenaAlignment);
    };
    for (const Call* call : calls) bytes = checked_add(bytes, padded(call));
    auto* arena = static_cast<std::byte*>(calls[0]->take_arena(bytes));
    for (Call* call : calls) {
      std::shared_ptr<void>& stack = call->frame().stack;
      if (!stack) stack = Fiber::allocate_stack();
      Runner* before = runners_.empty() ? nullptr : &runners_.back();
      Runner& runner = runners_.emplace_back(*call, call->start(arena), stack.get());
      arena += padded(call);
      if (call->options().follows != nullptr) {
        ensure(before != nullptr && &before->call == call->options().follows,
               "a call stands right after the one that it follows");
        before->follower = &runner;
      } else {
        leaders_.push_back(&runner);
      }
      has_states_ = has_states_ || call->options().state != nullptr;
    }
    for (const Runner& runner : runners_) require_sure_step(runner);
  }

  /// Whether all the calls have succeeded.
  bool run() {
    while (true) {
      if (!has_states_ || (may_fail_ && may_run_ahead_)) allow_interruption();
      resume_ready();
      if (std::ranges::any_of(runners_, [](const Runner& runner) { return runner.fault != 0; }))
        return false;
      may_fail_ = !std::ranges::all_of(runners_, &Runner::is_sure);
      if (!run_earliest_steps()) return true;
    }
  }

  std::deque<Runner>& runners() { return runners_; }

 private:
  /// Without a sure step, only running each step of all calls at once keeps their states whole.
  void require_sure_step(const Runner& runner) {
    if (runner.program.sure_step >= 0 || runner.call.options().state == nullptr) return;
    may_run_ahead_ = false;
    for (const Runner& other : runners_) {
      if (&other.program == &runner.program) continue;
      fail(ErrorCode::Unsupported,
           "calls with states cannot share a batch across the variants of an artifact of an "
           "earlier format; compile the model again, or make these calls one by one");
    }
  }

  /// The first step at which a call may harm its state, while another could still fail.
  int64_t hold_of(const Runner& runner) const {
    const bool is_held =
        may_fail_ && runner.call.options().state != nullptr && runner.program.sure_step >= 0;
    return is_held ? runner.program.sure_step : kPastAllSteps;
  }

  void resume_ready() {
    for_each_row(runners_[0].threads, std::ssize(leaders_), kPastAllSteps / 2, [&](int64_t i) {
      // A follower reads what the call before it adds to the state, so it stays behind that one.
      int64_t limit = may_run_ahead_ ? hold_of(*leaders_[i]) : 0;
      for (Runner* runner = leaders_[i]; runner != nullptr; runner = runner->follower) {
        runner->limit = limit;
        if (std::exchange(runner->is_ready, false)) runner->fiber.resume();
        limit = std::min(limit, runner->step);
      }
    });
  }

  /// Runs each program's earliest pending step. A call that is further on waits, so calls that have
  /// taken different branches or trips meet again. Returns whether any step was left.
  bool run_earliest_steps() {
    earliest_.clear();
    for (const Runner& runner : runners_) {
      if (runner.step >= hold_of(runner)) continue;
      const auto known = std::ranges::find(earliest_, &runner.program, &Position::first);
      if (known == earliest_.end()) {
        earliest_.emplace_back(&runner.program, runner.step);
      } else {
        known->second = std::min(known->second, runner.step);
      }
    }
    for (const auto& [program, step] : earliest_) run_step(*program, step);
    return !earliest_.empty();
  }

  void run_step(const Program& program, int64_t step) {
    launches_.clear();
    for (Runner& runner : runners_) {
      if (&runner.program != &program || runner.step != step) continue;
      runner.is_ready = true;
      if (runner.pending.task != nullptr) {
        launches_.push_back(runner.pending);
      } else {
        runner.call.run_builtin(runner.builtin_number, runner.pending.arguments,
                                runner.builtin_tensors);
      }
    }
    if (launches_.empty() || program.steps[step].join < 0) return launch_side_by_side(launches_);
    launch_joined(program, program.joins[program.steps[step].join], launches_, frame_.joined_rows);
  }

  using Position = std::pair<const Program*, int64_t>;

  Frame& frame_;
  std::deque<Runner> runners_;
  std::vector<Runner*> leaders_;  ///< Those that follow no other.
  bool has_states_ = false;
  bool may_fail_ = true;
  bool may_run_ahead_ = true;
  std::vector<Position> earliest_;
  std::vector<Launch> launches_;
};

}  // namespace

std::vector<std::exception_ptr> run_in_lockstep(std::span<Call* const> calls) {
  // A fiber keeps the mode that it was made in.
  const ScopedFloatMode mode(FloatMode::standard(calls[0]->options().flush_subnormals));
  const ScopedCaller caller;
  Lockstep lockstep(calls);
  const bool succeeded = lockstep.run();
  std::vector<std::exception_ptr> failures(succeeded ? 0 : calls.size());
  for (size_t i = 0; i < calls.size(); ++i) {
    const Runner& runner = lockstep.runners()[i];
    if (succeeded) {
      calls[i]->finish(runner);
    } else if (runner.fault != 0) {
      try {
        calls[i]->finish(runner);
      } catch (...) {
        failures[i] = std::current_exception();
      }
    }
  }
  return failures;
}

}  // namespace insitu
