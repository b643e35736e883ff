#pragma once

#include "cli/npy.h"
#include "cli/request.h"
#include "session/session.h"

namespace insitu::cli {

/// The arrays of `--inputs` and `--input`, as their files have them.
NamedTensors read_input_files(const Request& request);

/// Converts each array to the type of the input that it is named for, with a note.
void convert_inputs(NamedTensors& given, const std::vector<Program::Port>& inputs);

/// Drops the arrays that are named for no input, with a note, or fails if an input is left without.
void keep_only_inputs(NamedTensors& given, const std::vector<Program::Port>& inputs);

/// One tensor for each input of the model, in order: given, or else random if that was asked for.
NamedTensors complete_inputs(NamedTensors given, const Session& model, const Request& request);

std::vector<Argument> arguments_of(const NamedTensors& tensors);

/// Calls a model again and again on the same buffers, refilling the donated ones.
class Caller {
 public:
  Caller(Session& model, NamedTensors inputs);

  /// Moves the carried inputs, if any, into a state. Each call is then a step from that length.
  void keep_state();
  /// Returns the seconds that the call took, without the refill.
  double call(CallOptions options);
  NamedTensors results() const;
  /// What the last call ran, and all of its inputs.
  const Executable& executable() const { return *executable_; }
  std::vector<Argument> arguments() const { return arguments_of(inputs_); }

 private:
  Session& model_;
  NamedTensors inputs_;
  std::vector<std::pair<Tensor, Tensor>> refills_;  ///< From and to.
  std::vector<Argument> arguments_;
  std::vector<Tensor> outputs_;
  std::optional<State> state_;
  std::vector<Argument> carried_;  ///< What the state started with.
  int64_t state_length_ = 0;
  std::shared_ptr<const Executable> executable_;
};

}  // namespace insitu::cli
