#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <span>
#include <string>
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
  /// A state of its own with the same contents. Only those take memory.
  std::unique_ptr<State> clone();
  /// The most positions that any tensor has grown by, with those that a window has dropped.
  int64_t length() const;
  /// Whether the state can be as it was at this length. A tensor that does not grow, such as a
  /// recurrent layer's, cannot go back. One that slides can go back to 0, to any length within its
  /// last call, and a few positions further.
  bool can_rewind_to(int64_t length) const;
  /// Whether that will hold for every earlier length, however far the state goes on.
  bool always_rewinds() const;
  /// Keeps the first `length` positions along each axis that grows. Throws Error if it cannot.
  void rewind(int64_t length);
  /// What the tensors hold now.
  int64_t used_bytes() const;
  /// At the bounds. Only the pages that the tensors have reached take memory.
  int64_t storage_bytes() const;
  /// Whether the tensors have each extent that a variant of the model fixes.
  bool fits(const Program& variant);

 private:
  friend class Call;

  struct Slot {
    Tensor tensor;  ///< Its owner points at where the code takes the storage to start.
    int64_t capacity = 0;
    /// The true start of the storage, or null before it has one. A tensor that slides moves away
    /// from it, and the rows that it has passed stay there until it is laid out again.
    std::byte* start = nullptr;
    std::optional<size_t> sliding_axis;
    int64_t lost_rows = 0;   ///< Those that came before `start`.
    int64_t given_rows = 0;  ///< Those that the caller put in, which others may have come before.
    /// The empty tensor that stands here until a call succeeds, if that call settles dimensions.
    std::optional<Tensor> open_form;
    bool given = false;  ///< The caller gave the empty tensor, so a dimension of 0 may be meant.

    /// How many rows lie between `start` and the tensor.
    int64_t passed_rows() const;
    /// Copies the tensor, and `behind` of the rows that it has passed, to new storage.
    void move_to(int64_t bytes, std::vector<int64_t> strides, int64_t behind);
  };
  struct Release {
    void operator()(State* state) const { state->in_use_ = false; }
  };
  using Claim = std::unique_ptr<State, Release>;

  State(std::shared_ptr<const Executable> executable, std::vector<Slot> slots);

  Claim claim();
  /// The first, if there are several.
  std::optional<size_t> growing_axis(size_t carry) const;
  std::optional<size_t> sliding_axis(size_t carry) const;
  /// Why the state cannot go back to a length that it has passed, or else empty.
  std::string obstacle_to(int64_t length) const;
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
