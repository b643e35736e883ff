#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/dtype.h"
#include "runtime/formula.h"
#include "support/error.h"
#include "support/file.h"

namespace insitu {

/// A compiled program as plain data: all that the runtime needs of one variant.
struct Program {
  struct Dimension {
    int64_t extent = -1;  ///< If it is a constant.
    int64_t size = -1;    ///< Its position in `sizes`, if it is one symbol.
    std::string text;     ///< How it is written, if it is no constant.
  };

  /// An input or an output.
  struct Port {
    std::string name;
    DType dtype = DType::F32;
    std::vector<Dimension> shape;
    bool donated = false;
    int64_t carry = -1;  ///< Its position in `carries`, if it is carried.
    bool known = false;  ///< The code is right only for an input that holds `known_bytes`.
    std::string known_bytes;
  };

  struct Signature {
    std::vector<Port> inputs;
    std::vector<Port> outputs;
  };

  struct Size {
    std::string name;
    bool from_input = true;
    int64_t at_most = -1;  ///< If it has a bound.
    int64_t typical = 1;
  };

  /// Where a carried tensor lies in its state's storage, in bytes.
  struct Layout {
    Formula offset;
    std::vector<Formula> strides;
  };

  struct Carry {
    int64_t input = 0;
    int64_t output = 0;
    Formula bytes;
    Layout before;
    Layout after;
    std::vector<Formula> shape_after;
  };

  /// The text for a value of abi::Context::fault, in which "{0}" and "{1}" are its numbers.
  struct Fault {
    std::string text;
    Place place;
    bool assumed = false;  ///< Compiling for fixed sizes may remove it.
    ErrorCode code = ErrorCode::Failed;
    std::vector<int64_t> sizes;  ///< The positions in `sizes` of those that it tests.
  };

  struct Step {
    std::string name;
    std::string label;
    Formula flops;
    Formula bytes;
    std::vector<std::string> sources;  ///< The model's nodes that it computes.
    int64_t join = -1;                 ///< Its position in `joins`, if it has one.
  };

  /// How a step runs once over the rows of several calls. See plan/join.h.
  struct Join {
    /// An operand or, last, the result.
    struct Tensor {
      bool is_shared = false;  ///< It is read where it is, and the other fields do not apply.
      DType dtype = DType::F32;
      std::vector<int64_t> row_shape;
      Formula offset;  ///< Of the call's first row, from the address that its own task gets.
      /// Along the rows and then within one, in bytes. Empty if that is row-major.
      std::vector<Formula> strides;
    };
    /// Its formulas are over two sizes: the count of all rows, and that of the threads.
    struct Form {
      int64_t rows = 0;  ///< The most that it suits. The last form serves any count.
      Formula tiles;
      Formula scratch_bytes;  ///< For each thread.
    };

    std::vector<Formula> rows;  ///< The extents whose product is a call's count of rows.
    std::vector<Tensor> tensors;
    std::vector<Form> forms;
    int64_t most_rows = 0;  ///< About how many to join at once.
  };

  struct Value {
    std::string name;
    DType dtype = DType::F32;
    int64_t rank = 0;
  };

  std::string triple;
  std::string cpu;
  std::string features;  ///< As LLVM spells them.
  Signature signature;
  std::vector<Size> sizes;
  std::vector<Carry> carries;
  std::vector<Fault> faults;
  std::vector<Step> steps;
  std::vector<Join> joins;
  /// A call that reaches this step cannot fail, and one that has not has left its state whole.
  /// Formats before 4 do not say, and give -1.
  int64_t sure_step = -1;
  bool extends_state = false;  ///< See plan/extension.h.
  std::vector<Value> values;   ///< Only for code that is traced or sanitized.
  bool sanitize = false;
  int64_t builtins = 0;  ///< A bit for each Builtin that the code calls.
  int64_t allocation_slots = 0;
  int64_t most_threads = INT64_MAX;  ///< With more, the arena could pass the compile's limit.
  Bytes code;                        ///< A shared object with the entries of runtime/abi.h.
  Bytes description;                 ///< Of the plan, for `explain`.
  std::vector<Bytes> constants;
};

std::vector<const Program*> addresses_of(std::span<const Program> programs);

/// Whether a carried tensor's dimension may differ from one call to the next.
bool grows(const Program& program, const Program::Carry& carry, size_t axis);

/// The bytes that a constant takes among the weights, with the padding that aligns the next.
int64_t padded_size(const Bytes& constant);

/// The position of the port with this name. If there is none, throws an Error that suggests one.
/// `kind` is "input" or "output".
size_t find_port(const std::vector<Program::Port>& ports, std::string_view name,
                 std::string_view kind);
std::vector<std::string> names_of(const std::vector<Program::Port>& ports);

/// "float32[2, n]".
std::string type_text(const Program::Port& port);
std::string type_text(DType dtype, std::span<const int64_t> shape);

}  // namespace insitu
