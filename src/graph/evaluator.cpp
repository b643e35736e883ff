#include "graph/evaluator.h"

#include <algorithm>
#include <cstring>
#include <unordered_set>

#include "graph/interpreter.h"
#include "kernel/lanes.h"

namespace insitu {
namespace {

constexpr int64_t kMostSymbolicElements = 128;
constexpr int64_t kMostConstantElements = 1 << 16;
/// For one value: scalar nodes evaluated, and kernels of large values looked through.
constexpr int64_t kMostEvaluationSteps = 1 << 15;
constexpr int kMostInlinedKernels = 8;

std::optional<std::vector<int64_t>> constant_list(const Indices& list) {
  std::vector<int64_t> values;
  for (const Index& entry : list) {
    if (!entry.is_constant()) return std::nullopt;
    values.push_back(entry.constant_term());
  }
  return values;
}

/// The count of elements, if it is a constant that is at most `limit`.
std::optional<int64_t> count_up_to(const Indices& shape, int64_t limit) {
  if (!constant_list(shape)) return std::nullopt;
  const int64_t count = product(shape).constant_term();
  return count <= limit ? std::optional(count) : std::nullopt;
}

/// The row-major position of an element whose indices are constant and in range.
std::optional<int64_t> constant_position(const Indices& indices, const Indices& shape) {
  int64_t position = 0;
  for (size_t d = 0; d < shape.size(); ++d) {
    const std::optional<int64_t> index = indices[d].as_constant();
    if (!index || *index < 0 || *index >= shape[d].constant_term()) return std::nullopt;
    position = position * shape[d].constant_term() + *index;
  }
  return position;
}

Symbolic constant_element(const Tensor& tensor, int64_t position) {
  Lane lane = 0;
  std::memcpy(&lane, tensor.data + position * size_of(tensor.dtype), size_of(tensor.dtype));
  return {tensor.dtype, tensor.dtype == DType::Bool ? std::min<Lane>(lane, 1) : lane};
}

/// Calls `finish` on `root` and on what it needs, operands first, without recursion.
void in_dependency_order(ValueId root, const std::function<const Node*(ValueId)>& definition,
                         const std::function<bool(ValueId)>& is_finished,
                         const std::function<void(ValueId)>& finish) {
  ValueIds stack{root};
  while (!stack.empty()) {
    const ValueId value = stack.back();
    const size_t height = stack.size();
    if (!is_finished(value)) {
      if (const Node* node = definition(value)) {
        std::copy_if(node->operands.begin(), node->operands.end(), std::back_inserter(stack),
                     std::not_fn(is_finished));
      }
      if (stack.size() > height) continue;
      finish(value);
    }
    stack.pop_back();
  }
}

}  // namespace

/// One kernel, run on elements that are symbolic or unknown.
class Evaluator::KernelRun {
 public:
  /// Shared with the runs of the kernels that this one looks through.
  struct Effort {
    int64_t steps = 0;
    std::vector<ExactWhile> conditions;
  };

  KernelRun(Evaluator& evaluator, const Node& node, Effort& effort, int depth = 0)
      : evaluator_(evaluator), node_(node), effort_(effort), depth_(depth) {}

  /// Every element of a small result, or none at all.
  Elements run(int64_t count) {
    result_.resize(count);
    for (const Piece& piece : node_.kernel()->pieces) {
      if (!for_each_point(piece.axes, [&] { return write(piece); })) return {};
    }
    return std::move(result_);
  }

 private:
  using Element = std::optional<Symbolic>;

  Index bound(const Index& index) const { return substitute(index, axes_, values_); }

  Indices bound(Indices indices) const {
    for (Index& index : indices) index = bound(index);
    return indices;
  }

  template <typename Body>
  auto with_axes(const Indices& axes, const Indices& values, Body body) {
    axes_.insert(axes_.begin(), axes.begin(), axes.end());
    values_.insert(values_.begin(), values.begin(), values.end());
    auto outer = std::exchange(known_, {});
    auto result = body();
    known_ = std::move(outer);
    axes_.erase(axes_.begin(), axes_.begin() + std::ssize(axes));
    values_.erase(values_.begin(), values_.begin() + std::ssize(axes));
    return result;
  }

  /// False if there are too many points, or as soon as `body` gives false.
  bool for_each_point(const Indices& axes, const std::function<bool()>& body) {
    const Indices extents = extents_of(axes);
    const std::optional<int64_t> count = count_up_to(extents, kMostSymbolicElements);
    for (int64_t point = 0; count && point < *count; ++point) {
      if (!with_axes(axes, delinearize(point, extents), body)) return false;
    }
    return count.has_value();
  }

  std::optional<Index> position_in(const Index& axis, const Scalar& position) {
    const Element element = evaluate(position);
    std::optional<Index> index = element ? element->as_index() : std::nullopt;
    if (index && provably_nonnegative(*index) && provably_less(*index, axis.extent())) return index;
    return std::nullopt;
  }

  bool write(const Piece& piece) {
    Indices axes;
    Indices positions;
    for (const LookupAxis& found : piece.lookups) {
      const std::optional<Index> position = position_in(found.axis, found.position);
      if (!position) return false;
      axes.push_back(found.axis);
      positions.push_back(*position);
    }
    return with_axes(axes, positions, [&] {
      const auto position = constant_position(bound(piece.write), node_.kernel()->result.shape);
      if (position) result_[*position] = evaluate(piece.body);
      return position.has_value();
    });
  }

  Element element_of(ValueId value, const Indices& indices) {
    const Facts& facts = evaluator_.facts_.at(value.number);
    if (facts.opaque) return std::nullopt;
    const Indices& shape = evaluator_.program_.value(value).type.shape;
    if (facts.foldable || !facts.elements.empty()) {
      if (const std::optional<int64_t> position = constant_position(indices, shape)) {
        if (!facts.foldable) return facts.elements[*position];
        const std::optional<Tensor> tensor = evaluator_.constant(value);
        return tensor ? Element(constant_element(*tensor, *position)) : std::nullopt;
      }
    }
    // An element of a value that is too large to list, such as the last of a range.
    const Node* node = evaluator_.program_.definition(value);
    const Kernel* kernel = node != nullptr ? node->kernel() : nullptr;
    if (kernel == nullptr || !kernel->is_plain() || depth_ == kMostInlinedKernels) return {};
    KernelRun inner(evaluator_, *node, effort_, depth_ + 1);
    const Piece& piece = kernel->pieces[0];
    return inner.with_axes(piece.axes, indices, [&] { return inner.evaluate(piece.body); });
  }

  Element evaluate_load(const ScalarNode& node) {
    const Indices indices = bound(node.indices);
    if (node.source.kind == Source::Kind::Operand) {
      return element_of(node_.operands[node.source.number], indices);
    }
    if (node.source.kind == Source::Kind::Local) return std::nullopt;
    const auto position = constant_position(indices, node_.kernel()->result.shape);
    return position ? result_.at(*position) : std::nullopt;
  }

  Element evaluate_reduce(const ScalarNode& node) {
    Element total = Symbolic{node.dtype, identity(node.reducer, node.dtype)->bits};
    bool is_first = true;
    const bool complete = for_each_point(node.indices, [&] {
      const Element next = evaluate(node.args[0]);
      total =
          next && !std::exchange(is_first, false)
              ? apply_symbolically(node.reducer, node.dtype, {*total, *next}, effort_.conditions)
              : next;
      return total.has_value();
    });
    return complete ? total : std::nullopt;
  }

  Element evaluate_operation(const ScalarNode& node) {
    std::vector<Symbolic> arguments;
    for (const Scalar& argument : node.args) {
      const Element element = evaluate(argument);
      if (!element) return std::nullopt;
      const bool decides = node.args.size() == 3 && arguments.empty() && element->bits;
      if (decides) return evaluate(node.args[*element->bits != 0 ? 1 : 2]);
      arguments.push_back(*element);
    }
    return apply_symbolically(node.op, node.dtype, arguments, effort_.conditions);
  }

  Element evaluate_node(const ScalarNode& node) {
    switch (node.op) {
      case ScalarOp::Constant:
        return Symbolic{node.dtype, node.bits};
      case ScalarOp::IndexValue:
        return Symbolic::of(DType::I64, bound(node.indices[0]));
      case ScalarOp::Load:
        return evaluate_load(node);
      case ScalarOp::LoadBytes:
        return std::nullopt;
      case ScalarOp::Lookup: {
        const std::optional<Index> position = position_in(node.indices[0], node.args[0]);
        if (!position) return std::nullopt;
        return with_axes(node.indices, {*position}, [&] { return evaluate(node.args[1]); });
      }
      case ScalarOp::Reduce:
        return evaluate_reduce(node);
      default:
        return evaluate_operation(node);
    }
  }

  Element evaluate(const Scalar& scalar) {
    if (++effort_.steps > kMostEvaluationSteps) return std::nullopt;
    if (const auto found = known_.find(scalar.get()); found != known_.end()) return found->second;
    const Element element = evaluate_node(*scalar);
    return known_[scalar.get()] = element;
  }

  Evaluator& evaluator_;
  const Node& node_;
  Effort& effort_;
  int depth_;
  Indices axes_;
  Indices values_;
  std::unordered_map<const ScalarNode*, Element> known_;
  Elements result_;
};

const Evaluator::Facts& Evaluator::study(ValueId root) {
  in_dependency_order(
      root, program_.definition, [&](ValueId value) { return facts_.contains(value.number); },
      [&](ValueId value) { facts_.emplace(value.number, derive(value)); });
  return facts_.at(root.number);
}

Evaluator::Facts Evaluator::derive(ValueId value) {
  const Value& described = program_.value(value);
  if (described.constant) return {.foldable = true, .tensor = described.constant};
  const Node* node = program_.definition(value);
  if (node == nullptr) return {.opaque = true};
  const auto all_operands = [&](bool Facts::* fact) {
    return std::all_of(node->operands.begin(), node->operands.end(),
                       [&](ValueId operand) { return facts_.at(operand.number).*fact; });
  };
  const Kernel* kernel = node->kernel();
  const auto* call = std::get_if<BuiltinCall>(&node->op);
  if (call != nullptr && call->builtin == Builtin::RandomState) return {.opaque = true};
  if (all_operands(&Facts::foldable) && ((kernel != nullptr && sizes_of(*kernel).empty()) ||
                                         (call != nullptr && constant_list(call->parameters)))) {
    return {.foldable = true};
  }
  if (kernel == nullptr || (!node->operands.empty() && all_operands(&Facts::opaque))) {
    return {.opaque = true};
  }
  const std::optional<int64_t> count = count_up_to(described.type.shape, kMostSymbolicElements);
  if (!count) return {};

  KernelRun::Effort effort;
  Elements elements;
  try {
    elements = KernelRun(*this, *node, effort).run(*count);
  } catch (const Error&) {
    return {.opaque = true};  // Index arithmetic refuses to overflow, where the kernel would wrap.
  }
  const auto is_known = [](const std::optional<Symbolic>& element) { return element.has_value(); };
  if (std::none_of(elements.begin(), elements.end(), is_known)) return {.opaque = true};
  if (!effort.conditions.empty()) pending_[value.number] = std::move(effort.conditions);
  const auto is_fixed = [](const std::optional<Symbolic>& element) {
    return element && element->bits;
  };
  if (!std::all_of(elements.begin(), elements.end(), is_fixed)) return {.elements = elements};

  const DType dtype = described.type.dtype;
  const Tensor tensor = Tensor::allocate(dtype, evaluate(described.type.shape, SizeValues{}));
  for (int64_t i = 0; i < *count; ++i) {
    const Lane lane = elements[i].value_or(Symbolic{}).bits.value_or(0);
    std::memcpy(tensor.data + i * size_of(dtype), &lane, size_of(dtype));
  }
  return {.foldable = true, .tensor = tensor};
}

void Evaluator::fold(ValueId value) {
  Facts& facts = facts_.at(value.number);
  facts = {.opaque = true};
  const Node* node = program_.definition(value);
  if (node == nullptr) return;  // Its block has ended.
  std::vector<Tensor> operands;
  for (const ValueId operand : node->operands) {
    const std::optional<Tensor>& tensor = facts_.at(operand.number).tensor;
    if (!tensor) return;
    operands.push_back(*tensor);
  }
  try {
    const Kernel* kernel = node->kernel();
    const TensorType& type = program_.value(value).type;
    facts = {.foldable = true,
             .tensor = kernel != nullptr
                           ? interpret(*kernel, operands)
                           : interpret(std::get<BuiltinCall>(node->op), operands, type)};
  } catch (const Error&) {
    return;  // An index out of range is for the call to report, if it gets there.
  }
}

std::optional<Tensor> Evaluator::constant(ValueId value) {
  const Facts& facts = study(value);
  const auto is_finished = [&](ValueId other) {
    const Facts& known = facts_.at(other.number);
    return known.tensor || !known.foldable;
  };
  in_dependency_order(value, program_.definition, is_finished, [&](ValueId next) { fold(next); });
  return facts.tensor;
}

std::optional<Indices> Evaluator::elements(ValueId value) {
  const TensorType& type = program_.value(value).type;
  const std::optional<int64_t> count = count_up_to(type.shape, kMostConstantElements);
  if (!count || is_float(type.dtype)) return std::nullopt;
  const std::optional<Tensor> tensor = constant(value);
  const Elements& listed = study(value).elements;
  Indices indices;
  for (int64_t i = 0; i < *count; ++i) {
    std::optional<Symbolic> element = listed.empty() ? std::nullopt : listed[i];
    if (tensor) element = constant_element(*tensor, i);
    const std::optional<Index> index = element ? element->as_index() : std::nullopt;
    if (!index) return std::nullopt;
    indices.push_back(*index);
  }
  add_conditions_behind(value);
  return indices;
}

void Evaluator::add_conditions_behind(ValueId root) {
  if (pending_.empty()) return;
  std::unordered_set<int32_t> seen;
  const auto is_finished = [&](ValueId value) {
    return seen.contains(value.number) || facts_.at(value.number).opaque;
  };
  in_dependency_order(root, program_.definition, is_finished, [&](ValueId value) {
    seen.insert(value.number);
    const auto found = pending_.find(value.number);
    if (found == pending_.end()) return;
    conditions_.insert(conditions_.end(), found->second.begin(), found->second.end());
  });
}

std::vector<ExactWhile> Evaluator::take_conditions() { return std::exchange(conditions_, {}); }

}  // namespace insitu
