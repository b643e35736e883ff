#include "graph/graph.h"

namespace insitu {
namespace {

class Verifier {
 public:
  explicit Verifier(const Graph& graph) : graph_(graph), state_(graph.values.size()) {}

  void block(const Block& block) {
    for (ValueId parameter : block.parameters) define(parameter);
    for (const Node& each : block.nodes) {
      try {
        node(each);
      } catch (const InternalError& error) {
        throw InternalError(
            fmt::format("{} {}: {}", each.place.to_string(), each.label, error.what()));
      }
    }
    for (ValueId result : block.results) use(result);
    for (ValueId parameter : block.parameters) state_[parameter] = State::Ended;
    for (const Node& each : block.nodes) {
      for (ValueId result : each.results) state_[result] = State::Ended;
    }
  }

 private:
  enum class State : uint8_t { Undefined, Visible, Ended };

  void define(ValueId value) {
    ensure(state_[value] == State::Undefined && !graph_.values[value].constant,
           "a value is defined once");
    state_[value] = State::Visible;
  }

  void use(ValueId value) const {
    ensure(state_[value] == State::Visible || graph_.values[value].constant.has_value(),
           "a value is defined before its use");
  }

  std::vector<TensorType> types(const ValueIds& values) const {
    std::vector<TensorType> found;
    for (ValueId value : values) found.push_back(graph_.type(value));
    return found;
  }

  void node(const Node& node) {
    for (ValueId operand : node.operands) use(operand);
    for (const Block* inner : node.blocks()) {
      block(*inner);
      ensure(types(inner->results) == types(node.results), "a block gives its node's types");
    }
    if (const auto* loop = std::get_if<Loop>(&node.op)) {
      ensure(!node.operands.empty() && types(loop->body.parameters) == types(node.results) &&
                 types({node.operands.begin() + 1, node.operands.end()}) == types(node.results),
             "a loop's carried tensors keep their types");
    }
    if (const Kernel* kernel = node.kernel()) {
      ensure(types(node.operands) == kernel->operands, "a kernel takes its operands' types");
      ensure(types(node.results) == std::vector{kernel->result},
             "a kernel gives its result's type");
      bodies(*kernel);
    }
    for (ValueId result : node.results) define(result);
  }

  static void bodies(const Kernel& kernel) {
    for (const Piece& piece : kernel.pieces) {
      ensure(
          piece.body.dtype() == kernel.result.dtype && piece.write.size() == kernel.result.rank(),
          "a piece writes elements of the result");
    }
    for_each_body(kernel, [&](const Scalar& body) {
      visit(body, [&](const Scalar& each) {
        if (each->op != ScalarOp::Load) return;
        TensorType type = kernel.type_of(each->source);
        ensure(type.dtype == each->dtype && type.rank() == each->indices.size(),
               "a load has its source's dtype and rank");
      });
    });
  }

  const Graph& graph_;
  IdVector<ValueId, State> state_;
};

}  // namespace

void verify(const Graph& graph) {
  ensure(graph.output_names.size() == graph.body.results.size(), "each output has a name");
  Verifier(graph).block(graph.body);
}

}  // namespace insitu
