#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "runtime/dtype.h"

/// Structured loops over vectors, one step above LLVM's IR and independent of it.
namespace insitu::loops {

/// A bool is one bit in a register and never in memory. The dtype gives an integer's signedness.
struct Type {
  DType dtype = DType::I64;
  int32_t lanes = 1;
  bool pointer = false;

  Type with(DType other) const { return {other, lanes}; }
  bool operator==(const Type&) const = default;
};

constexpr Type kInteger{};
constexpr Type kPointer{.pointer = true};

enum class Op : uint8_t {
  // These have no effect and cannot trap, so they may run anywhere that their arguments are known.
  Constant,     ///< `number` holds the bits of each lane.
  Parameter,    ///< `number` is its position.
  TaskAddress,  ///< Of the module's task `number`.
  Slot,         ///< The address of `number` bytes on the stack.
  LaneNumbers,
  Splat,
  Extract,  ///< vector, lane.
  Insert,   ///< vector, element, lane.
  Slice,    ///< The lanes from `number` on.
  /// Of two vectors cut into blocks of |`number`| lanes: the even blocks of each in turn, or the
  /// odd
  /// ones if `number` is negative.
  Interleave,
  Offset,  ///< pointer, bytes.
  Add,
  Sub,
  Mul,
  MulAdd,  ///< Rounds once or twice, whichever is faster.
  /// sum, a, b: adds the products of the words of a and b to the sum, as the Dot does whose bits
  /// are `number`.
  Dot,
  Div,  ///< An integer divisor is never 0 or -1.
  Rem,
  Neg,
  Min,  ///< Of integers.
  Max,
  And,
  Or,
  Xor,
  ShiftLeft,  ///< The amount is less than the width.
  ShiftRight,
  Equal,  ///< Comparisons are false for NaN.
  Less,
  LessEqual,
  IsNan,
  Any,
  Select,
  Convert,  ///< Saturates from float to integer.
  Bitcast,
  Intrinsic,  ///< `name` is one that LLVM expands in line, such as "sqrt".

  // These stay where they are.
  Load,   ///< address or addresses[, mask]. Masked lanes give zero.
  Store,  ///< value, address or addresses[, mask].
  Prefetch,
  Move,         ///< to, from, bytes; they may overlap.
  CallLibrary,  ///< The function `name` of libm.
  Call,   ///< function, arguments; gives a pointer if that is its type, and otherwise nothing.
  For,    ///< begin, end. Its value is the counter, and blocks[0] its body.
  If,     ///< condition; blocks[0] and blocks[1].
  Break,  ///< Leaves the innermost For.
  Return,
};

/// Instructions, as positions in their function.
using Block = std::vector<int32_t>;

struct Instruction {
  Op op = Op::Constant;
  Type type;
  std::vector<int32_t> args;
  int64_t number = 0;
  std::string name;
  std::vector<Block> blocks;
};

struct Function {
  std::string name;
  std::vector<Type> parameters;
  std::vector<Instruction> instructions;
  Block body;
};

struct Module {
  std::vector<Function> tasks;    ///< Each is an abi::Task.
  std::vector<Function> entries;  ///< Each is an abi::Entry.
};

}  // namespace insitu::loops
