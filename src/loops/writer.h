#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "loops/ir.h"

namespace insitu::loops {

class Writer;

/// An instruction's result. Operators widen a single lane to match a vector.
struct Register {
  Writer* writer = nullptr;
  int32_t id = -1;
  Type type;

  explicit operator bool() const { return id >= 0; }
  bool is_vector() const { return type.lanes > 1; }
};

/// Writes one function. An instruction without effects is made once, and in the outermost loop
/// where its arguments are known.
class Writer {
 public:
  Writer(std::string name, std::vector<Type> parameters);
  Writer(const Writer&) = delete;
  Writer& operator=(const Writer&) = delete;
  ~Writer() = default;
  Function finish();

  Register parameter(size_t position);
  Register constant(Type type, int64_t bits);
  Register integer(int64_t value) { return constant(kInteger, value); }
  Register real(Type type, double value);
  Register pure(Op op, Type type, const std::vector<Register>& args, int64_t number = 0,
                const std::string& name = {});
  /// For an operation that works lane by lane. Gives the last argument's dtype, or bool.
  Register apply(Op op, std::vector<Register> args, const std::string& name = {});
  Register effect(Op op, Type type, const std::vector<Register>& args,
                  const std::string& name = {});

  Register widen(Register value, int32_t lanes);
  Register convert(DType dtype, Register value);
  Register bitcast(DType dtype, Register value);
  Register offset(Register pointer, Register bytes);
  Register lane(Register value, Register number);

  /// Stack memory, distinct from any other.
  Register slot(int64_t bytes);
  Register variable(Register initial);
  Register load(Type type, Register address, Register mask = {});
  /// A load that may reuse an earlier one, since the memory is not written before it is read.
  Register load_unchanging(Type type, Register address, Register mask = {});
  /// Memory has been written, so no earlier load may stand in for a later one.
  void forget_loads();
  /// Into the private cache. Any address will do, since it never faults.
  void prefetch(Register address);
  void store(Register value, Register address, Register mask = {});

  void loop(Register begin, Register end, const std::function<void(Register)>& body);
  void branch(Register condition, const std::function<void()>& then,
              const std::function<void()>& otherwise = {});

  std::optional<int64_t> known(Register value) const;
  /// How many loops and branches enclose the place where the value is made.
  size_t depth(Register value) const { return depths_[value.id]; }

 private:
  using Key = std::pair<std::vector<int64_t>, std::string>;
  struct Scope {
    Block block;
    std::vector<Key> keys;
  };

  Register add(Instruction instruction, size_t depth);
  Register add_once(Instruction instruction, size_t depth);
  Register fold(Op op, const std::vector<Register>& args);
  Block nested(const std::function<void()>& body);

  Function function_;
  std::vector<size_t> depths_;
  std::vector<Scope> scopes_;
  std::map<Key, int32_t> made_;
};

inline Register operator+(Register a, Register b) { return a.writer->apply(Op::Add, {a, b}); }
inline Register operator-(Register a, Register b) { return a.writer->apply(Op::Sub, {a, b}); }
inline Register operator*(Register a, Register b) { return a.writer->apply(Op::Mul, {a, b}); }
inline Register operator/(Register a, Register b) { return a.writer->apply(Op::Div, {a, b}); }
inline Register operator&(Register a, Register b) { return a.writer->apply(Op::And, {a, b}); }
inline Register operator|(Register a, Register b) { return a.writer->apply(Op::Or, {a, b}); }
inline Register operator~(Register a) {
  return a.writer->apply(Op::Xor,
                         {a, a.writer->constant(a.type, a.type.dtype == DType::Bool ? 1 : -1)});
}
inline Register equal(Register a, Register b) { return a.writer->apply(Op::Equal, {a, b}); }
inline Register less(Register a, Register b) { return a.writer->apply(Op::Less, {a, b}); }
inline Register select(Register condition, Register a, Register b) {
  return a.writer->apply(Op::Select, {condition, a, b});
}

}  // namespace insitu::loops
