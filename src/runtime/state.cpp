#include "runtime/state.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <utility>

#include "runtime/narrow_rows.h"
#include "support/pages.h"

namespace insitu {
namespace {

/// A window that starts afresh keeps this many of the rows that it has passed.
constexpr int64_t kRowsToRewind = 32;
constexpr int64_t kFewestRowsToPass = 128;

/// How far back a window of these rows must move, for a text of length `now` to have `length`.
int64_t rows_to_regain(int64_t rows, int64_t now, int64_t length) {
  return now - rows - std::max<int64_t>(length - rows, 0);
}

}  // namespace

State::State(std::shared_ptr<const Executable> executable, std::vector<Slot> slots)
    : executable_(std::move(executable)), slots_(std::move(slots)) {}

State::State(std::shared_ptr<const Executable> executable) : executable_(std::move(executable)) {
  if (program().carries.empty()) fail("the model carries no state; compile it with carried pairs");
  for (size_t carry = 0; carry < program().carries.size(); ++carry) {
    std::vector<int64_t> shape;
    for (const Program::Dimension& dimension : port(carry).shape) {
      shape.push_back(dimension.size >= 0 ? 0 : dimension.extent);
    }
    slots_.push_back(blank_slot(carry, std::move(shape)));
    Slot& slot = slots_.back();
    if (is_open(carry, slot.tensor.shape)) slot.open_form = slot.tensor;
  }
}

void State::assign(const Argument& argument) {
  const Claim claimed = claim();
  NarrowCopies copies;
  for (const Argument& each : in_carried_form(program(), argument, copies)) {
    const size_t carry = find(each.name);
    slots_[carry] = slot_for(carry, each);
  }
}

void State::restore(std::span<const Argument> arguments) {
  const Claim claimed = claim();
  std::vector<Slot> restored = slots_;
  for (const Argument& argument : arguments) {
    NarrowCopies copies;
    for (const Argument& each : in_carried_form(program(), argument, copies)) {
      const size_t carry = find(each.name);
      Slot& slot = restored[carry] = slot_for(carry, each);
      if (is_open(carry, slot.tensor.shape)) slot.open_form = slot.tensor;
    }
  }
  slots_ = std::move(restored);
}

Tensor State::read(std::string_view name) {
  const Claim claimed = claim();
  return slots_[find(name)].tensor.clone();
}

std::unique_ptr<State> State::clone() {
  const Claim claimed = claim();
  std::vector<Slot> copies = slots_;
  for (Slot& slot : copies) {
    // A tensor with no storage yet is empty.
    if (slot.start == nullptr) continue;
    slot.move_to(slot.capacity, slot.tensor.strides, slot.passed_rows());
  }
  return std::unique_ptr<State>(new State(executable_, std::move(copies)));
}

int64_t State::length() const {
  int64_t longest = 0;
  for (size_t carry = 0; carry < slots_.size(); ++carry) {
    const Slot& slot = slots_[carry];
    for (size_t axis = 0; axis < slot.tensor.shape.size(); ++axis) {
      if (grows(program(), program().carries[carry], axis))
        longest = std::max(longest, slot.lost_rows + slot.passed_rows() + slot.tensor.shape[axis]);
    }
  }
  return longest;
}

std::string State::obstacle_to(int64_t length) const {
  const int64_t now = this->length();
  if (length < 0 || length > now) return fmt::format("its length is {}", now);
  std::optional<size_t> fixed;
  bool any_grows = false;
  for (size_t carry = 0; carry < slots_.size(); ++carry) {
    const Slot& slot = slots_[carry];
    const bool is_growing = growing_axis(carry).has_value();
    any_grows = any_grows || is_growing;
    if (!is_growing) fixed = carry;
    if (slot.sliding_axis && length > 0 &&
        (length < slot.given_rows ||
         rows_to_regain(slot.tensor.shape[*slot.sliding_axis], now, length) > slot.passed_rows())) {
      return fmt::format("'{}' has dropped positions that it would need", port(carry).name);
    }
  }
  // With nothing that grows, the length does not tell whether the state has moved on.
  if (fixed && (length < now || !any_grows))
    return fmt::format("'{}' does not keep its earlier values", port(*fixed).name);
  return {};
}

bool State::can_rewind_to(int64_t length) const { return obstacle_to(length).empty(); }

bool State::always_rewinds() const {
  for (size_t carry = 0; carry < slots_.size(); ++carry) {
    if (!growing_axis(carry) || sliding_axis(carry)) return false;
  }
  return true;
}

void State::rewind(int64_t length) {
  const Claim claimed = claim();
  if (const std::string obstacle = obstacle_to(length); !obstacle.empty()) {
    fail(ErrorCode::InvalidArgument, "cannot rewind the state to length {}: {}", length, obstacle);
  }
  const int64_t now = this->length();
  for (size_t carry = 0; carry < slots_.size(); ++carry) {
    Slot& slot = slots_[carry];
    Tensor& tensor = slot.tensor;
    if (slot.sliding_axis) {
      const int64_t rows = length == 0
                               ? slot.passed_rows()
                               : rows_to_regain(tensor.shape[*slot.sliding_axis], now, length);
      tensor.data -= rows * tensor.strides[*slot.sliding_axis];
      if (length == 0) slot.lost_rows = slot.given_rows = 0;
    }
    for (size_t axis = 0; axis < tensor.shape.size(); ++axis) {
      if (grows(program(), program().carries[carry], axis))
        tensor.shape[axis] = std::min(tensor.shape[axis], length);
    }
  }
}

int64_t State::used_bytes() const {
  int64_t total = 0;
  for (const Slot& slot : slots_) total += slot.tensor.byte_count();
  return total;
}

int64_t State::storage_bytes() const {
  int64_t total = 0;
  for (const Slot& slot : slots_) total += std::max<int64_t>(slot.capacity, 0);
  return total;
}

bool State::fits(const Program& variant) {
  const Claim claimed = claim();
  for (size_t carry = 0; carry < std::min(slots_.size(), variant.carries.size()); ++carry) {
    const Slot& slot = slots_[carry];
    const Program::Port& input = variant.signature.inputs[variant.carries[carry].input];
    for (size_t axis = 0; axis < std::min(slot.tensor.shape.size(), input.shape.size()); ++axis) {
      const int64_t fixed = input.shape[axis].extent;
      const bool is_unsettled = slot.open_form && port(carry).shape[axis].size >= 0 &&
                                !grows(program(), program().carries[carry], axis);
      if (fixed >= 0 && fixed != slot.tensor.shape[axis] && !is_unsettled) return false;
    }
  }
  return true;
}

State::Claim State::claim() {
  if (in_use_.exchange(true))
    fail(ErrorCode::InvalidArgument, "another thread is using this state; give each its own");
  return Claim(this);
}

std::optional<size_t> State::sliding_axis(size_t carry) const {
  const Program::Carry& pair = program().carries[carry];
  return pair.after.offset.postfix == pair.before.offset.postfix ? std::nullopt
                                                                 : growing_axis(carry);
}

std::optional<size_t> State::growing_axis(size_t carry) const {
  const Program::Carry& pair = program().carries[carry];
  for (size_t axis = 0; axis < pair.shape_after.size(); ++axis) {
    if (grows(program(), pair, axis)) return axis;
  }
  return std::nullopt;
}

size_t State::find(std::string_view name) const {
  const std::vector<Program::Port>& inputs = program().signature.inputs;
  const int64_t carry = inputs[find_port(inputs, name, "input")].carry;
  if (carry < 0) fail(ErrorCode::InvalidArgument, "input '{}' is not carried", name);
  return carry;
}

const Program::Port& State::port(size_t carry) const {
  return program().signature.inputs[program().carries[carry].input];
}

State::Slot State::slot_for(size_t carry, const Argument& argument) const {
  check_argument(port(carry), argument);
  for (size_t axis = 0; axis < argument.shape.size(); ++axis) {
    check_bound(program(), port(carry), axis, argument.shape[axis]);
  }
  Slot slot{.tensor = argument.to_tensor(),
            .capacity = -1,
            .sliding_axis = sliding_axis(carry),
            .given = true};
  if (slot.sliding_axis) slot.given_rows = slot.tensor.shape[*slot.sliding_axis];
  if (!is_open(carry, slot.tensor.shape)) lay_out_early(carry, slot);
  return slot;
}

State::Slot State::blank_slot(size_t carry, std::vector<int64_t> shape) const {
  Slot slot{.tensor = Tensor::allocate(port(carry).dtype, std::move(shape)),
            .capacity = -1,
            .sliding_axis = sliding_axis(carry)};
  std::memset(slot.tensor.data, 0, slot.tensor.byte_count());
  if (!is_open(carry, slot.tensor.shape)) lay_out_early(carry, slot);
  return slot;
}

bool State::is_open(size_t carry, std::span<const int64_t> shape) const {
  bool open = false;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (port(carry).shape[axis].size < 0) continue;
    if (shape[axis] != 0) return false;
    open = open || !grows(program(), program().carries[carry], axis);
  }
  return open;
}

void State::settle(size_t carry, const Program& caller, std::span<const int64_t> sizes) {
  const Program::Port& input = caller.signature.inputs[caller.carries[carry].input];
  Slot& slot = slots_[carry];
  std::vector<int64_t> shape = slot.tensor.shape;
  for (size_t axis = 0; axis < std::min(shape.size(), input.shape.size()); ++axis) {
    const int64_t size = input.shape[axis].size;
    if (size < 0) shape[axis] = input.shape[axis].extent;
    if (size < 0 || grows(caller, caller.carries[carry], axis)) continue;
    if (sizes[size] < 0 && !slot.given) {
      fail(ErrorCode::InvalidArgument, "no input gives the shape of '{}'; put it in the new state",
           input.name);
    }
    shape[axis] = std::max<int64_t>(sizes[size], 0);
  }
  Slot settled = blank_slot(carry, std::move(shape));
  slot.open_form = std::exchange(slot.tensor, std::move(settled.tensor));
  slot.capacity = settled.capacity;
  slot.start = settled.start;
}

void State::forget_provisional_shapes() {
  for (Slot& slot : slots_) {
    if (!slot.open_form) continue;
    slot.tensor = *slot.open_form;
    slot.capacity = -1;
    slot.start = nullptr;
  }
}

int64_t State::Slot::passed_rows() const {
  if (!sliding_axis || start == nullptr || tensor.data == start) return 0;
  return (tensor.data - start) / tensor.strides[*sliding_axis];
}

void State::Slot::move_to(int64_t bytes, std::vector<int64_t> strides, int64_t behind) {
  lost_rows += passed_rows() - behind;
  Tensor from = tensor;
  if (behind > 0) {
    from.data -= behind * from.strides[*sliding_axis];
    from.shape[*sliding_axis] += behind;
  }
  Tensor moved{from.dtype, from.shape, std::move(strides), nullptr, allocate_pages(bytes, false)};
  start = moved.data = static_cast<std::byte*>(moved.owner.get());
  // Each head fills its own stretch of the storage, so huge pages would soon make all of it real.
  madvise(start, bytes, MADV_NOHUGEPAGE);
  copy_elements(from, moved);
  if (behind > 0) moved.data += behind * moved.strides[*sliding_axis];
  moved.shape = tensor.shape;
  tensor = std::move(moved);
  capacity = bytes;
}

void State::lay_out(const Program::Carry& carry, Slot& slot, std::span<const int64_t> sizes) {
  ensure(carry.before.offset.evaluate(sizes) == 0, "a carried input starts its storage");
  const int64_t bytes = carry.bytes.evaluate(sizes);
  const auto stride = [&](size_t axis) { return carry.before.strides[axis].evaluate(sizes); };
  bool stays = bytes <= slot.capacity;
  for (size_t axis = 0; axis < slot.tensor.strides.size(); ++axis)
    stays = stays && stride(axis) == slot.tensor.strides[axis];
  // A window moves along its storage and the code's view moves with it, so a step copies nothing.
  // Once it has passed a good many rows, it starts afresh and their pages are freed.
  int64_t behind = slot.passed_rows();
  if (behind > 0 && bytes > 0) {
    const size_t axis = *slot.sliding_axis;
    const int64_t room =
        (axis == 0 ? bytes : stride(axis - 1)) - carry.after.offset.evaluate(sizes);
    const int64_t spare = room / stride(axis) - carry.shape_after[axis].evaluate(sizes);
    const int64_t most = kRowsToRewind + std::max(slot.tensor.shape[axis] / 4, kFewestRowsToPass);
    stays = stays && behind <= std::min(spare, most);
    behind = std::max<int64_t>(std::min({behind, spare, kRowsToRewind}), 0);
  }
  if (!stays) {
    std::vector<int64_t> strides;
    for (size_t axis = 0; axis < slot.tensor.shape.size(); ++axis) strides.push_back(stride(axis));
    slot.move_to(bytes, std::move(strides), behind);
  }
  if (slot.tensor.owner.get() != slot.tensor.data)
    slot.tensor.owner = std::shared_ptr<void>(slot.tensor.owner, slot.tensor.data);
}

void State::lay_out_early(size_t carry, Slot& slot) const {
  const Program::Port& input = port(carry);
  std::vector<int64_t> sizes(program().sizes.size(), 1);
  for (size_t axis = 0; axis < input.shape.size(); ++axis) {
    if (input.shape[axis].size >= 0) sizes[input.shape[axis].size] = slot.tensor.shape[axis];
  }
  lay_out(program().carries[carry], slot, sizes);
}

void check_bound(const Program& program, const Program::Port& input, size_t axis, int64_t extent) {
  if (input.shape[axis].size < 0) return;
  const Program::Size& size = program.sizes[input.shape[axis].size];
  if (size.at_most >= 0 && extent > size.at_most) {
    fail("dimension {} of '{}' would be {}, but the model was compiled for '{}' of at most {}",
         axis, input.name, extent, size.name, size.at_most);
  }
}

}  // namespace insitu
