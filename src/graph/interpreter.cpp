#include "graph/interpreter.h"

#include <cstring>

#include "kernel/interpreter.h"
#include "runtime/call.h"
#include "runtime/random.h"

namespace insitu {
namespace {

template <typename T>
T only_element(const Tensor& tensor) {
  T element{};
  std::memcpy(&element, tensor.data, sizeof element);
  return element;
}

class GraphInterpreter {
 public:
  explicit GraphInterpreter(const Graph& graph) : graph_(graph), tensors_(graph.values.size()) {
    for (const ValueId value : graph.values.ids()) {
      if (const auto& constant = graph.values[value].constant) tensors_[value] = *constant;
    }
  }

  std::vector<Tensor> call(const std::vector<Tensor>& inputs) {
    const ValueIds& parameters = graph_.body.parameters;
    if (inputs.size() != parameters.size()) {
      fail("the model takes {} inputs, not {}", parameters.size(), inputs.size());
    }
    for (size_t i = 0; i < inputs.size(); ++i) bind_input(graph_.values[parameters[i]], inputs[i]);
    bool is_random = false;
    for_each_node(graph_.body, [&](const Node& node) {
      const auto* builtin = std::get_if<BuiltinCall>(&node.op);
      is_random = is_random || (builtin != nullptr && builtin->builtin == Builtin::RandomState);
    });
    if (is_random) builtin_context_.random = RandomSequence().next();
    std::vector<Tensor> outputs = run(graph_.body, inputs);
    for (Tensor& output : outputs) output = output.clone();
    return outputs;
  }

 private:
  using Tensors = std::vector<Tensor>;

  void bind_input(const Value& input, const Tensor& tensor) {
    bool fits = tensor.dtype == input.type.dtype && tensor.shape.size() == input.type.rank();
    for (size_t d = 0; fits && d < tensor.shape.size(); ++d) {
      const Index& size = input.type.shape[d];
      if (size.is_size()) sizes_.try_emplace(size.name(), tensor.shape[d]);
      fits = evaluate(size, sizes_) == tensor.shape[d] &&
             (!size.is_size() || tensor.shape[d] <= size.as_atom()->at_most.value_or(INT64_MAX));
    }
    if (fits) return;
    const TensorType given{tensor.dtype, Indices(tensor.shape.begin(), tensor.shape.end())};
    fail("input '{}' must be {}, not {}", input.name, to_string(input.type), to_string(given));
  }

  Tensors get(const ValueIds& values) const {
    Tensors tensors;
    for (const ValueId value : values) tensors.push_back(tensors_[value]);
    return tensors;
  }

  void set(const ValueIds& values, const Tensors& tensors) {
    for (size_t i = 0; i < values.size(); ++i) tensors_[values[i]] = tensors.at(i);
  }

  Tensors run(const Block& block, const Tensors& arguments) {
    set(block.parameters, arguments);
    for (const Node& node : block.nodes) {
      try {
        const Tensors operands = get(node.operands);
        set(node.results,
            std::visit([&](const auto& op) { return this->run(op, node, operands); }, node.op));
      } catch (const Error& error) {
        if (!error.place().empty()) throw;
        throw error.at(node.place);
      }
    }
    return get(block.results);
  }

  Tensors run(const Kernel& kernel, const Node& /*node*/, const Tensors& operands) const {
    return {interpret(kernel, operands, sizes_)};
  }

  Tensors run(const BuiltinCall& call, const Node& node, const Tensors& operands) const {
    return {interpret(call, operands, graph_.type(node.results[0]), sizes_, builtin_context_)};
  }

  Tensors run(const BindSize& bind, const Node& /*node*/, const Tensors& operands) {
    const auto value = only_element<int64_t>(operands[0]);
    if (value < 0) fail("a size is negative: {}", value);
    for (const Symbol& symbol : graph_.symbols) {
      if (symbol.size != bind.size || !symbol.bound) continue;
      const int64_t bound = evaluate(*symbol.bound, sizes_);
      if (value > bound) fail("a size is {}, over its bound of {}", value, bound);
    }
    sizes_[bind.size.name()] = value;
    return {};
  }

  Tensors run(const Require& require, const Node& node, const Tensors& /*operands*/) const {
    const int64_t left = evaluate(require.left, sizes_);
    const int64_t right = evaluate(require.right, sizes_);
    if (require.relation == Require::Relation::Equal ? left == right : left <= right) return {};
    if (!require.assumed) throw Error(describe_failure(require, left, right));
    BrokenAssumption broken(describe_failure(require, left, right), node.place);
    broken.sizes = sizes_;
    throw BrokenAssumption(broken);
  }

  Tensors run(const If& branch, const Node& /*node*/, const Tensors& operands) {
    return run(only_element<uint8_t>(operands[0]) != 0 ? branch.then_block : branch.else_block, {});
  }

  Tensors run(const Loop& loop, const Node& /*node*/, const Tensors& operands) {
    const auto most_trips = only_element<int64_t>(operands[0]);
    Tensors carried(operands.begin() + 1, operands.end());
    for (int64_t trip = 0; trip < most_trips && only_element<uint8_t>(carried[0]) != 0; ++trip) {
      sizes_[loop.trip.name()] = trip;
      carried = run(loop.body, carried);
    }
    return carried;
  }

  static Tensors run(const UnknownCall& call, const Node& /*node*/, const Tensors& /*operands*/) {
    fail("cannot run '{}', whose body is not known", call.callee);
  }

  const Graph& graph_;
  IdVector<ValueId, Tensor> tensors_;
  SizeValues sizes_;
  BuiltinContext builtin_context_;
};

}  // namespace

std::vector<Tensor> interpret(const Graph& graph, const std::vector<Tensor>& inputs) {
  return GraphInterpreter(graph).call(inputs);
}

Tensor interpret(const BuiltinCall& call, std::vector<Tensor> operands, const TensorType& result,
                 const SizeValues& sizes, const BuiltinContext& context) {
  operands.push_back(Tensor::allocate(result.dtype, evaluate(result.shape, sizes)));
  std::vector<void*> addresses;
  for (Tensor& tensor : operands) {
    if (!tensor.is_dense()) tensor = tensor.clone();
    addresses.push_back(tensor.data);
  }
  run_builtin(call.builtin, evaluate(call.parameters, sizes).data(), addresses.data(), context);
  return operands.back();
}

std::string describe_failure(const Require& require, const Index& left, const Index& right) {
  const bool equal = require.relation == Require::Relation::Equal;
  return fmt::format("{}: {} is {} {}", require.message, to_string(left),
                     equal ? "not" : "more than", to_string(right));
}

}  // namespace insitu
