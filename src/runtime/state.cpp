#include "runtime/state.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <utility>

#include "support/pages.h"

namespace insitu {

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
  const size_t carry = find(argument.name);
  slots_[carry] = slot_for(carry, argument);
}

void State::restore(std::span<const Argument> arguments) {
  const Claim claimed = claim();
  std::vector<Slot> restored = slots_;
  for (const Argument& argument : arguments) {
    const size_t carry = find(argument.name);
    Slot& slot = restored[carry] = slot_for(carry, argument);
    if (is_open(carry, slot.tensor.shape)) slot.open_form = slot.tensor;
  }
  slots_ = std::move(restored);
}

Tensor State::read(std::string_view name) {
  const Claim claimed = claim();
  return slots_[find(name)].tensor.clone();
}

int64_t State::length() const {
  int64_t longest = 0;
  for (size_t carry = 0; carry < slots_.size(); ++carry) {
    const std::vector<int64_t>& shape = slots_[carry].tensor.shape;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (grows(program(), program().carries[carry], axis))
        longest = std::max(longest, shape[axis]);
    }
  }
  return longest;
}

void State::rewind(int64_t length) {
  const Claim claimed = claim();
  if (length < 0 || length > this->length()) {
    fail(ErrorCode::InvalidArgument, "cannot rewind the state to length {}: its length is {}",
         length, this->length());
  }
  for (size_t carry = 0; carry < slots_.size(); ++carry) {
    std::vector<int64_t>& shape = slots_[carry].tensor.shape;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (grows(program(), program().carries[carry], axis)) {
        shape[axis] = std::min(shape[axis], length);
      }
    }
  }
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
  Slot slot{.tensor = argument.to_tensor(), .capacity = -1, .given = true};
  if (!is_open(carry, slot.tensor.shape)) lay_out_early(carry, slot);
  return slot;
}

State::Slot State::blank_slot(size_t carry, std::vector<int64_t> shape) const {
  Slot slot{.tensor = Tensor::allocate(port(carry).dtype, std::move(shape)), .capacity = -1};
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
}

void State::forget_provisional_shapes() {
  for (Slot& slot : slots_) {
    if (!slot.open_form) continue;
    slot.tensor = *slot.open_form;
    slot.capacity = -1;
  }
}

void State::lay_out(const Program::Carry& carry, Slot& slot, std::span<const int64_t> sizes) {
  const int64_t bytes = carry.bytes.evaluate(sizes);
  const int64_t offset = carry.before.offset.evaluate(sizes);
  const auto is_stride = [&](const Formula& formula, int64_t stride) {
    return formula.evaluate(sizes) == stride;
  };
  if (bytes <= slot.capacity &&
      slot.tensor.data - static_cast<std::byte*>(slot.tensor.owner.get()) == offset &&
      std::equal(carry.before.strides.begin(), carry.before.strides.end(),
                 slot.tensor.strides.begin(), is_stride)) {
    return;
  }
  Tensor moved{slot.tensor.dtype, slot.tensor.shape, {}, nullptr, allocate_pages(bytes, false)};
  for (const Formula& stride : carry.before.strides)
    moved.strides.push_back(stride.evaluate(sizes));
  moved.data = static_cast<std::byte*>(moved.owner.get()) + offset;
  // Each head fills its own stretch of the storage, so huge pages would soon make all of it real.
  madvise(moved.owner.get(), bytes, MADV_NOHUGEPAGE);
  copy_elements(slot.tensor, moved);
  slot.tensor = std::move(moved);
  slot.capacity = bytes;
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
