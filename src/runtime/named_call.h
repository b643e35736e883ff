#pragma once

#include "runtime/call.h"

namespace insitu {

/// A call with its arguments by name, prepared and with its outputs in place. See `call`.
class NamedCall {
 public:
  /// All four must outlive this.
  NamedCall(const std::shared_ptr<const Executable>& executable,
            std::span<const Argument> arguments, std::vector<Tensor>& outputs,
            const CallOptions& options);

  Call& call() { return *call_; }
  /// Completes the outputs, once the call has run.
  void finish();

 private:
  /// Where the caller has no state, one that holds its carried arguments for this call.
  struct PassingState {
    PassingState(std::shared_ptr<const Executable> executable, const CallOptions& given)
        : state(std::move(executable)), options(given) {
      options.state = &state;
    }

    State state;
    CallOptions options;
  };

  void pass_state_back();

  std::span<const Argument> arguments_;
  std::vector<Tensor>& outputs_;
  std::unique_ptr<PassingState> passing_;
  std::optional<Call> call_;
};

/// A whole call, with arguments by name. A tensor that an earlier call left in `outputs` is
/// written again if it has the right shape. With a state, carried outputs are left as they are.
/// Without one, carried tensors are ordinary inputs and outputs.
void call(const std::shared_ptr<const Executable>& executable, std::span<const Argument> arguments,
          std::vector<Tensor>& outputs, const CallOptions& options = {});

}  // namespace insitu
