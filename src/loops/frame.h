#pragma once

#include <cstddef>
#include <map>
#include <string>
#include <vector>

#include "graph/graph.h"
#include "loops/writer.h"
#include "runtime/abi.h"

namespace insitu::loops {

/// A function being written, whose first parameter is the abi::Context, with the registers that
/// hold its sizes and axes.
class Frame {
 public:
  Frame(std::string name, std::vector<Type> parameters, const std::vector<Symbol>& symbols);

  Writer& writer() { return writer_; }
  Register context() { return writer_.parameter(0); }
  /// The address of element `number` of an array of eight-byte words.
  Register word(Register array, size_t number);
  /// The address of a field of the context, and its value.
  Register field(size_t offset) { return word(context(), offset / 8); }
  Register read_field(Type type, size_t offset) { return writer_.load(type, field(offset)); }
  /// Records that the check with this number failed.
  void fault(Register number, Register left, Register right);
  /// Calls the function at `offset` in abi::Sanitizer.
  void tell_sanitizer(size_t offset, std::vector<Register> args);

  /// Reads a size from the context now, and keeps it. Others are read each time they are used.
  void keep_size(const Index& size);
  Register size_address(const Index& size);
  /// A new axis of this extent that stands for `value`, which may be a vector.
  Index bind(const Index& extent, Register value);
  void bind_existing(const Index& axis, Register value);

  Register value(const Index& index);
  /// base + bytes, summed so that what is known early is added early.
  Register address(Register base, const Index& bytes);
  /// Whether the index holds an axis that stands for a vector.
  bool varies(const Index& index) const;
  /// Runs `body` on each index in [0, count), where count is at most `most`.
  void loop(const Index& count, const Index& most, const std::function<void(const Index&)>& body);

 private:
  Register atom_value(const Atom& atom);
  Register divide(const AtomNode& atom);
  std::vector<Register> terms_outermost_first(const Index& index);

  Writer writer_;
  const std::vector<Symbol>& symbols_;
  std::map<Index, Register> variables_;
};

}  // namespace insitu::loops
