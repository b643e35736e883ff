#include "runtime/state.h"

#include <algorithm>
#include <cstring>

#include "runtime/pages.h"

namespace insitu {

State::State(std::shared_ptr<const Executable> executable) : executable_(std::move(executable)) {
  if (program().carries.empty()) fail("the model carries no state; compile it with carried pairs");
  slots_.resize(program().carries.size());
  const std::vector<int64_t> unknown(program().sizes.size(), -1);
  for (size_t carry = 0; carry < slots_.size(); ++carry) clear(carry, unknown);
}

void State::assign(const Argument& argument) {
  const Claim claimed = claim();
  const size_t carry = find(argument.name);
  const Program::Port& input = program().signature.inputs[program().carries[carry].input];
  check_argument(input, argument);
  for (size_t axis = 0; axis < input.shape.size(); ++axis) {
    check_bound(program(), input, axis, argument.shape[axis]);
  }
  Slot slot{.tensor = argument.to_tensor(), .capacity = -1, .settled = true};
  lay_out_early(carry, slot);
  slots_[carry] = std::move(slot);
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
    fail("cannot rewind the state to length {}: its length is {}", length, this->length());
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

State::Claim State::claim() {
  if (in_use_.exchange(true)) fail("another thread is using this state; give each its own");
  return Claim(this);
}

size_t State::find(std::string_view name) const {
  const std::vector<Program::Port>& inputs = program().signature.inputs;
  const int64_t carry = inputs[find_port(inputs, name, "input")].carry;
  if (carry < 0) fail("input '{}' is not carried", name);
  return carry;
}

void State::clear(size_t carry, std::span<const int64_t> sizes) {
  const Program::Port& input = program().signature.inputs[program().carries[carry].input];
  Slot slot{.capacity = -1, .settled = true};
  std::vector<int64_t> shape;
  for (const Program::Dimension& dimension : input.shape) {
    const int64_t extent = grows(program(), program().carries[carry], shape.size()) ? 0
                           : dimension.size >= 0 ? sizes[dimension.size]
                                                 : dimension.extent;
    slot.settled = slot.settled && extent >= 0;
    shape.push_back(std::max<int64_t>(extent, 0));
  }
  slot.tensor = Tensor::allocate(input.dtype, std::move(shape));
  std::memset(slot.tensor.data, 0, slot.tensor.byte_count());
  if (slot.settled) lay_out_early(carry, slot);
  slots_[carry] = std::move(slot);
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
  Tensor moved{slot.tensor.dtype, slot.tensor.shape, {}, nullptr, allocate_pages(bytes, true)};
  for (const Formula& stride : carry.before.strides)
    moved.strides.push_back(stride.evaluate(sizes));
  moved.data = static_cast<std::byte*>(moved.owner.get()) + offset;
  // Touched now, memory stays flat while the tensor grows. A huge bound is paid for as it is used.
  constexpr int64_t kMostTouchedBytes = int64_t{64} << 20;
  if (bytes <= kMostTouchedBytes) std::memset(moved.owner.get(), 0, bytes);
  copy_elements(slot.tensor, moved);
  slot.tensor = std::move(moved);
  slot.capacity = bytes;
}

void State::lay_out_early(size_t carry, Slot& slot) const {
  const Program::Port& input = program().signature.inputs[program().carries[carry].input];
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
