#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "runtime/argument.h"
#include "runtime/executable.h"

namespace insitu {

/// The carried tensors of one sequence of calls, each in storage that suits its largest size.
/// One thread may use it at a time; a second gets an Error.
class State {
 public:
  /// Each tensor has length 0 along the axes that grow, and zeros if none does. Its other symbolic
  /// dimensions are settled by the first call.
  explicit State(std::shared_ptr<const Executable> executable);

  const Program& program() const { return executable_->program(); }
  /// Copies the argument into the carried input that it names.
  void assign(const Argument& argument);
  /// The same for all of the arguments, or after an error for none. One that is what `read` gives
  /// for a new state makes its tensor new again, so that the next call settles its dimensions.
  void restore(std::span<const Argument> arguments);
  /// A copy of the carried input of this name.
  Tensor read(std::string_view name);
  /// The most that any tensor has along an axis that grows.
  int64_t length() const;
  /// Keeps the first `length` positions along each axis that grows.
  void rewind(int64_t length);
  /// At the bounds. Only the pages that the tensors have reached take memory.
  int64_t storage_bytes() const;
  /// Whether the tensors have each extent that a variant of the model fixes.
  bool fits(const Program& variant);

 private:
  friend class Call;

  struct Slot {
    Tensor tensor;  ///< Its owner points at the start of the storage.
    int64_t capacity = 0;
    /// The empty tensor that stands here until a call succeeds, if that call settles dimensions.
    std::optional<Tensor> open_form;
    bool given = false;  ///< The caller gave the empty tensor, so a dimension of 0 may be meant.
  };
  struct Release {
    void operator()(State* state) const { state->in_use_ = false; }
  };
  using Claim = std::unique_ptr<State, Release>;

  Claim claim();
  size_t find(std::string_view name) const;
  const Program::Port& port(size_t carry) const;
  Slot slot_for(size_t carry, const Argument& argument) const;
  /// Zeros of this shape.
  Slot blank_slot(size_t carry, std::vector<int64_t> shape) const;
  /// Whether this is the shape of a new tensor, and has a dimension that a call must settle.
  bool is_open(size_t carry, std::span<const int64_t> shape) const;
  /// Gives an open tensor its dimensions from the sizes of a call of `caller`, where -1 is unknown.
  void settle(size_t carry, const Program& caller, std::span<const int64_t> sizes);
  /// Undoes `settle`, unless the call has succeeded.
  void forget_provisional_shapes();
  /// Moves the tensor, if need be, to where code that runs at these sizes expects it.
  static void lay_out(const Program::Carry& carry, Slot& slot, std::span<const int64_t> sizes);
  /// The same, at sizes guessed from the tensor, so that a call seldom has to.
  void lay_out_early(size_t carry, Slot& slot) const;

  std::shared_ptr<const Executable> executable_;
  std::vector<Slot> slots_;
  std::atomic<bool> in_use_ = false;
};

/// Throws Error if a dimension of an input is over the bound of its size.
void check_bound(const Program& program, const Program::Port& input, size_t axis, int64_t extent);

}  // namespace insitu
