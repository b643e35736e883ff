#pragma once

#include <functional>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "kernel/kernel.h"
#include "runtime/builtin.h"
#include "runtime/tensor.h"
#include "support/error.h"
#include "support/id.h"

namespace insitu {

using ValueId = Id<struct ValueTag>;
using ValueIds = std::vector<ValueId>;

/// A tensor with value semantics: defined once, by a node, as a parameter or as a constant.
struct Value {
  std::string name;  ///< Unique in its graph.
  TensorType type;
  std::optional<Tensor> constant;  ///< Row-major.
};

struct Node;

/// Nodes in an order in which they can run. They may read the values of enclosing blocks.
struct Block {
  ValueIds parameters;
  std::vector<Node> nodes;
  ValueIds results;
};

/// Has one result.
struct BuiltinCall {
  Builtin builtin = Builtin::TopK;
  Indices parameters;
};

/// Gives `size` the value of its operand, an int64 scalar. The call fails if that is negative or
/// over the symbol's bound. Every node that mentions `size` must run after this one.
struct BindSize {
  Index size;
};

/// The call fails unless `left` equals, or is at most, `right`. Has no operands and no results.
struct Require {
  enum class Relation : uint8_t { Equal, AtMost };
  Relation relation = Relation::Equal;
  Index left;
  Index right;
  std::string message;
  /// The model may be valid where this fails, as when a symbolic dimension that was taken to match
  /// another turns out to be 1 and broadcasts. Compiling for fixed sizes settles it.
  bool assumed = false;
};

/// Its operand is a bool scalar. The results of both blocks have the types of the node's results.
struct If {
  Block then_block;
  Block else_block;
};

/// Operands: the most trips (an int64 scalar), then the first value of each carried tensor, of
/// which the first is a bool scalar that says whether to go on. The body takes the carried tensors
/// and gives their next values, of the same types. The node's results are their last values.
struct Loop {
  Index trip;  ///< A size that counts the trips from zero, for use in the body.
  Block body;
};

/// A call whose body is not known. Its results may alias anything, and it cannot be run.
struct UnknownCall {
  std::string callee;
};

struct Node {
  /// A Kernel has one result, and an operand for each of its own.
  std::variant<Kernel, BuiltinCall, BindSize, Require, If, Loop, UnknownCall> op;
  ValueIds operands;
  ValueIds results;
  std::string label;  ///< The operator as the user wrote it. For messages only.
  Place place;
  /// The program asks that the result be written over this operand.
  std::optional<ValueId> requested_destination;
  /// Why a kernel must stay as it is, and be neither inlined nor made a view.
  enum class Purpose : uint8_t {
    None,
    Relayout,  ///< It is a copy that is tiled for its strides.
    Stage,     ///< It was made for one reader, to be computed a tile at a time.
    Snapshot,  ///< It is a copy that the program's loops make, or that keeps what they overwrite.
  };
  Purpose purpose = Purpose::None;
  /// The names of the model's nodes whose work this one does. For profiles only.
  std::vector<std::string> sources;

  /// Notes that this node now does the work of `producer` too.
  void add_sources_of(const Node& producer);

  bool is_kept() const { return purpose != Purpose::None; }
  const Kernel* kernel() const { return std::get_if<Kernel>(&op); }
  Kernel* kernel() { return std::get_if<Kernel>(&op); }
  std::vector<const Block*> blocks() const;
  std::vector<Block*> blocks();
};

struct Symbol {
  enum class Origin : uint8_t { Input, Data, Trip };
  Index size;
  Origin origin = Origin::Input;
  /// For a size that depends on data: the most that it can be, over earlier symbols, if known.
  std::optional<Index> bound;
  int64_t typical = 128;  ///< Schedules and packing are chosen for this value.
};

/// An input whose next value is an output, and which stays in place from call to call.
struct Carry {
  size_t input = 0;
  size_t output = 0;
  /// If it has one, the state keeps only the output's last `rows` along `axis`.
  struct Window {
    size_t axis = 0;
    int64_t rows = 0;
  };
  std::optional<Window> window;
};

/// A whole program, with calls inlined and tuples flattened.
struct Graph {
  IdVector<ValueId, Value> values;
  /// Its parameters are the inputs, each of whose dimensions is a constant or one Input symbol.
  Block body;
  std::vector<std::string> output_names;
  std::vector<Symbol> symbols;
  ValueIds donated;
  std::vector<Carry> carried;

  const TensorType& type(ValueId value) const { return values[value].type; }
  /// `size` with every symbol at its typical value.
  int64_t typical(const Index& size) const;
};

/// Calls `visitor` on each node in order, and after each on the nodes of its blocks.
void for_each_node(const Block& block, const std::function<void(const Node&)>& visitor);
void for_each_node(Block& block, const std::function<void(Node&)>& visitor);

/// Throws InternalError unless each value is defined once, before its uses, with the right type.
void verify(const Graph& graph);

/// Each node with its kernel.
std::string to_string(const Graph& graph);

}  // namespace insitu
