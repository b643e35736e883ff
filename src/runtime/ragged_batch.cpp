#include "runtime/ragged_batch.h"

#include <algorithm>
#include <deque>
#include <map>

#include "runtime/lockstep.h"

namespace insitu {
namespace {

/// Calls that carry nothing run in rounds of at most this many, and about this much arena.
constexpr size_t kMostCallsInRound = 64;
constexpr int64_t kMostRoundBytes = int64_t{64} << 20;

void require_own_states(std::span<const BatchedCall> calls) {
  std::map<const State*, size_t> users;
  for (size_t i = 0; i < calls.size(); ++i) {
    if (calls[i].options.state == nullptr || calls[i].follows) continue;
    if (const auto [first, is_new] = users.emplace(calls[i].options.state, i); !is_new) {
      throw BatchError(
          i, Error(fmt::format("call {} has the same state; give each its own", first->second), {},
                   ErrorCode::InvalidArgument));
    }
  }
}

class RaggedBatch {
 public:
  RaggedBatch(std::span<BatchedCall> calls, const ChooseVariant& choose)
      : calls_(calls), choose_(choose) {}
  ~RaggedBatch() { end_round(); }

  void run() {
    for (size_t first = 0; first < calls_.size(); end_round()) {
      prepare_round(first);
      if (run_round(first)) first += round_.size();
    }
  }

 private:
  template <typename Work>
  static void for_call(size_t position, const Work& work) {
    try {
      work();
    } catch (const Error& error) {
      if (error.code() == ErrorCode::Terminated) throw;
      throw BatchError(position, error);
    }
  }

  /// The first call's frame has the round's arena. It goes back first, so that the next round's
  /// first call takes it again, and no other frame comes to hold such an arena.
  void end_round() {
    while (!round_.empty()) round_.pop_front();
  }

  void prepare_round(size_t first) {
    int64_t bytes = 0;
    for (size_t i = first; i < calls_.size(); ++i) {
      for_call(i, [&] { prepare(i); });
      bytes += round_.back().call().workspace_bytes();
      if (calls_[i].variant->program().carries.empty()) {
        if (round_.size() == kMostCallsInRound || bytes >= kMostRoundBytes) return;
      } else if (calls_.size() > kMostCallsWithState) {
        fail(ErrorCode::InvalidArgument,
             "a batch of a model that carries tensors has at most {} calls, not {}",
             kMostCallsWithState, calls_.size());
      }
    }
  }

  void prepare(size_t position) {
    BatchedCall& each = calls_[position];
    // Another call's failure may make this one start again.
    each.options.keeps_arguments = true;
    const VariantSet::Attempt attempt = [&](const VariantSet::Variant& variant) {
      if (const auto known = broken_.find({position, variant}); known != broken_.end())
        std::rethrow_exception(known->second);
      each.outputs.clear();
      round_.emplace_back(variant, each.arguments, each.outputs, each.options);
      each.variant = variant;
    };
    if (!each.follows) return choose_(position, attempt);
    each.options.follows = &round_.back().call();
    attempt(calls_[position - 1].variant);
  }

  /// Returns false if some call must try another variant, so that the round starts again.
  bool run_round(size_t first) {
    std::vector<Call*> prepared;
    for (NamedCall& each : round_) prepared.push_back(&each.call());
    std::vector<std::exception_ptr> failures;
    if (prepared.size() > 1) {
      failures = run_in_lockstep(prepared);
    } else {
      try {
        prepared[0]->run();
      } catch (const Error&) {
        failures = {std::current_exception()};
      }
    }
    for (size_t i = 0; i < failures.size(); ++i) {
      if (!failures[i]) continue;
      for_call(first + i, [&] {
        try {
          std::rethrow_exception(failures[i]);
        } catch (const BrokenAssumption&) {
          broken_[{first + i, calls_[first + i].variant}] = failures[i];
        }
      });
    }
    if (failures.empty()) std::ranges::for_each(round_, &NamedCall::finish);
    return failures.empty();
  }

  std::span<BatchedCall> calls_;
  const ChooseVariant& choose_;
  std::deque<NamedCall> round_;
  /// How each call has failed in each variant whose assumption its data broke.
  std::map<std::pair<size_t, VariantSet::Variant>, std::exception_ptr> broken_;
};

}  // namespace

BatchError::BatchError(size_t position, const Error& cause)
    : Error(fmt::format("call {}: {}", position, cause.what()), {}, cause.code()),
      position(position),
      cause(cause) {}

void call_many(std::span<BatchedCall> calls, const ChooseVariant& choose) {
  require_own_states(calls);
  RaggedBatch(calls, choose).run();
}

}  // namespace insitu
