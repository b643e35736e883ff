#include "modular.h"

#include <cmath>
#include <cstring>
#include <limits>
#include <unordered_map>

#include "kernel/lanes.h"

namespace insitu::testing {
namespace {

constexpr int kPrimeBits = 61;
constexpr uint64_t kPrime = (uint64_t{1} << kPrimeBits) - 1;
constexpr uint64_t kInfinity = kPrime + 1;
constexpr uint64_t kMinusInfinity = kPrime + 2;

bool is_finite(uint64_t a) { return a < kPrime; }

uint64_t negate(uint64_t a) {
  if (is_finite(a)) return (kPrime - a) % kPrime;
  return a == kModularNaN ? a : kInfinity + kMinusInfinity - a;
}

uint64_t add(uint64_t a, uint64_t b) {
  if (is_finite(a) && is_finite(b)) return (a + b) % kPrime;
  if (is_finite(a)) return b;
  return is_finite(b) || a == b ? a : kModularNaN;
}

uint64_t multiply(uint64_t a, uint64_t b) {
  if (!is_finite(a) || !is_finite(b)) return kModularNaN;
  const __uint128_t whole = static_cast<__uint128_t>(a) * b;
  return (static_cast<uint64_t>(whole & kPrime) + static_cast<uint64_t>(whole >> kPrimeBits)) %
         kPrime;
}

/// By Fermat's little theorem.
uint64_t invert(uint64_t a) {
  if (a == 0) return kModularNaN;
  uint64_t power = 1;
  for (uint64_t exponent = kPrime - 2; exponent != 0; exponent >>= 1, a = multiply(a, a)) {
    if ((exponent & 1) != 0) power = multiply(power, a);
  }
  return power;
}

uint64_t residue_of(int64_t whole) {
  const auto prime = static_cast<int64_t>(kPrime);
  return static_cast<uint64_t>((whole % prime + prime) % prime);
}

uint64_t residue_of(double real) {
  if (std::isnan(real)) return kModularNaN;
  if (std::isinf(real)) return real > 0 ? kInfinity : kMinusInfinity;
  constexpr int kDigits = 53;
  int exponent = 0;
  const auto digits = static_cast<int64_t>(std::ldexp(std::frexp(real, &exponent), kDigits));
  // 2^61 is 1, so exponents count modulo 61.
  const int shift = ((exponent - kDigits) % kPrimeBits + kPrimeBits) % kPrimeBits;
  return multiply(residue_of(digits), uint64_t{1} << shift);
}

uint64_t element_of(uint64_t bits, DType dtype) {
  return is_float(dtype) ? residue_of(decode_float(bits, dtype)) : bits;
}

uint64_t hash(ScalarOp op, uint64_t a, uint64_t b = 0) {
  uint64_t state = static_cast<uint64_t>(op) + 1;
  for (const uint64_t word : {a, b, a}) {
    state = (state ^ word) * 0x9e3779b97f4a7c15;
    state ^= state >> 29;
  }
  return state % kPrime;
}

/// A total order, with the infinities at its ends and the lowest finite float32 next to one.
bool precedes(uint64_t a, uint64_t b) {
  if (a == b || a == kInfinity || b == kMinusInfinity) return false;
  if (a == kMinusInfinity || b == kInfinity) return true;
  static const uint64_t kLowest = residue_of(double{std::numeric_limits<float>::lowest()});
  if (a == kLowest || b == kLowest) return a == kLowest;
  return std::pair(hash(ScalarOp::Less, a), a) < std::pair(hash(ScalarOp::Less, b), b);
}

/// A sum of exponentials must pass for positive, and a residue has no sign: so 0 < x unless x is 0.
bool is_less(uint64_t a, uint64_t b) { return a == 0 && is_finite(b) ? b != 0 : precedes(a, b); }

uint64_t apply_to_floats(ScalarOp op, uint64_t a, uint64_t b) {
  using enum ScalarOp;
  if (a == kModularNaN || b == kModularNaN) return op >= Equal ? 0 : kModularNaN;
  switch (op) {
    case Neg:
      return negate(a);
    case Add:
      return add(a, b);
    case Sub:
      return add(a, negate(b));
    case Mul:
      return multiply(a, b);
    case Div:
      return multiply(a, invert(b));
    case Min:
      return precedes(a, b) ? a : b;
    case Max:
      return precedes(a, b) ? b : a;
    case Equal:
      return a == b ? 1 : 0;
    case Less:
      return is_less(a, b) ? 1 : 0;
    case LessEqual:
      return a == b || is_less(a, b) ? 1 : 0;
    case Exp:
    case RoughExp:
      return a == kMinusInfinity ? 0 : hash(Exp, a);
    default:
      return hash(op, a, b);
  }
}

uint64_t apply(ScalarOp op, DType result, DType argument, uint64_t a, uint64_t b) {
  if (!is_float(result) && !is_float(argument)) {
    Lane out = 0;
    apply_lanes(op, result, argument, &a, &b, {&out, 1});
    return out;
  }
  if (op != ScalarOp::Cast && op != ScalarOp::Bitcast) return apply_to_floats(op, a, b);
  if (op == ScalarOp::Cast && is_float(result))
    return is_float(argument) ? a : residue_of(lane_as_integer(a, argument));
  if (result == DType::Bool) return a != 0 ? 1 : 0;
  return is_float(result) ? hash(op, a) : constant_bits(result, hash(op, a))->bits;
}

ModularTensor from_tensor(const Tensor& given) {
  const Tensor tensor = given.is_dense() ? given : given.clone();
  ModularTensor made{tensor.shape};
  const int64_t width = size_of(tensor.dtype);
  for (int64_t i = 0; i < tensor.element_count(); ++i) {
    uint64_t bits = 0;
    std::memcpy(&bits, tensor.data + i * width, width);
    made.elements.push_back(element_of(bits, tensor.dtype));
  }
  return made;
}

class KernelRun {
 public:
  KernelRun(const Kernel& kernel, std::vector<const ModularTensor*> operands,
            const SizeValues& sizes)
      : kernel_(kernel), operands_(std::move(operands)), sizes_(sizes) {}

  ModularTensor run() {
    for (const Stage& stage : kernel_.locals) {
      ModularTensor local = allocate(stage.type());
      write({stage.axes, stage.axes, stage.body}, local);
      locals_.push_back(std::move(local));
    }
    result_ = allocate(kernel_.result);
    for (const Piece& piece : kernel_.pieces) write(piece, result_);
    return std::move(result_);
  }

 private:
  ModularTensor allocate(const TensorType& type) const {
    const auto count = static_cast<size_t>(evaluate(type.element_count(), sizes_));
    return {evaluate(type.shape, sizes_), std::vector(count, kModularNaN)};
  }

  void write(const Piece& piece, ModularTensor& tensor) {
    scopes_ = {++scope_count_};
    for_each_point(piece.axes, [&] {
      for (const LookupAxis& looked_up : piece.lookups)
        axes_.emplace_back(looked_up.axis.as_atom()->id, value_of(looked_up.position));
      tensor.elements[position_in(tensor, piece.write)] = value_of(piece.body);
      axes_.resize(axes_.size() - piece.lookups.size());
    });
  }

  void for_each_point(std::span<const Index> axes, const std::function<void()>& body) {
    if (axes.empty()) return body();
    const int64_t extent = value_of(axes[0].extent());
    for (int64_t i = 0; i < extent; ++i) {
      bind(axes[0], i);
      for_each_point(axes.subspan(1), body);
      unbind();
    }
  }

  void bind(const Index& axis, int64_t value) {
    axes_.emplace_back(axis.as_atom()->id, value);
    scopes_.push_back(++scope_count_);
  }

  void unbind() {
    axes_.pop_back();
    scopes_.pop_back();
  }

  int64_t value_of(const Index& index) const {
    return evaluate(index, [this](const AtomNode& variable) {
      if (variable.kind == AtomKind::Size) return sizes_.at(variable.name);
      for (size_t i = axes_.size(); i-- > 0;) {
        if (axes_[i].first == variable.id) return axes_[i].second;
      }
      throw InternalError("an axis is used outside its loop");
    });
  }

  size_t position_in(const ModularTensor& tensor, const Indices& indices) const {
    int64_t position = 0;
    for (size_t d = 0; d < indices.size(); ++d) {
      const int64_t index = value_of(indices[d]);
      ensure(index >= 0 && index < tensor.shape[d], "an access is within its tensor");
      position = position * tensor.shape[d] + index;
    }
    return static_cast<size_t>(position);
  }

  uint64_t value_of(const Scalar& x) {
    if (x->args.empty()) return compute(x);
    // Expressions share their parts, and Winograd's would take exponential time without this.
    auto& [scope, value] = known_[x.get()];
    if (scope != scopes_.back()) {
      value = compute(x);
      scope = scopes_.back();
    }
    return value;
  }

  uint64_t compute(const Scalar& x) {
    // A residue has no size, so all data is ordinary here. Generated code tests the fallbacks.
    if (x->is_fallback) return value_of(x->args[1]);
    switch (x->op) {
      case ScalarOp::Constant:
        return element_of(x->bits, x.dtype());
      case ScalarOp::IndexValue:
        return static_cast<uint64_t>(value_of(x->indices[0]));
      case ScalarOp::Load: {
        const ModularTensor& tensor = source(x->source);
        return tensor.elements[position_in(tensor, x->indices)];
      }
      case ScalarOp::LoadBytes:
        fail("a residue has no bytes to load");
      case ScalarOp::Lookup: {
        bind(x->indices[0], static_cast<int64_t>(value_of(x->args[0])));
        const uint64_t found = value_of(x->args[1]);
        unbind();
        return found;
      }
      case ScalarOp::Reduce: {
        const DType dtype = x->args[0].dtype();
        uint64_t total = element_of(identity(x->reducer, dtype)->bits, dtype);
        for_each_point(x->indices, [&] {
          total = apply(x->reducer, dtype, dtype, total, value_of(x->args[0]));
        });
        return total;
      }
      case ScalarOp::Select:
      case ScalarOp::Guard:
        return value_of(x->args[value_of(x->args[0]) != 0 ? 1 : 2]);
      default:
        return apply(x->op, x.dtype(), x->args[0].dtype(), value_of(x->args[0]),
                     x->args.size() > 1 ? value_of(x->args[1]) : 0);
    }
  }

  const ModularTensor& source(Source from) const {
    if (from.kind == Source::Kind::Result) return result_;
    return from.kind == Source::Kind::Local ? locals_.at(from.number) : *operands_.at(from.number);
  }

  const Kernel& kernel_;
  std::vector<const ModularTensor*> operands_;
  const SizeValues& sizes_;
  std::vector<ModularTensor> locals_;
  ModularTensor result_;
  std::vector<std::pair<int64_t, int64_t>> axes_;  ///< The id and the value of each bound one.
  std::vector<uint64_t> scopes_;                   ///< A new number for each binding of an axis.
  uint64_t scope_count_ = 0;
  std::unordered_map<const ScalarNode*, std::pair<uint64_t, uint64_t>> known_;  ///< In which scope.
};

}  // namespace

std::vector<ModularTensor> interpret_modulo_prime(const Graph& graph,
                                                  const std::vector<Tensor>& inputs) {
  IdVector<ValueId, ModularTensor> tensors(graph.values.size());
  for (const ValueId value : graph.values.ids()) {
    if (const auto& constant = graph.values[value].constant)
      tensors[value] = from_tensor(*constant);
  }
  SizeValues sizes;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const ValueId input = graph.body.parameters[i];
    tensors[input] = from_tensor(inputs[i]);
    for (size_t d = 0; d < inputs[i].shape.size(); ++d) {
      const Index& size = graph.type(input).shape[d];
      if (size.is_size()) sizes[size.name()] = inputs[i].shape[d];
    }
  }
  for (const Node& node : graph.body.nodes) {
    if (std::holds_alternative<Require>(node.op)) continue;
    if (const auto* bound = std::get_if<BindSize>(&node.op)) {
      sizes[bound->size.name()] = static_cast<int64_t>(tensors[node.operands[0]].elements[0]);
      continue;
    }
    if (node.kernel() == nullptr) fail("{} is no kernel, so it has no modular form", node.label);
    std::vector<const ModularTensor*> operands;
    operands.reserve(node.operands.size());
    for (const ValueId operand : node.operands) operands.push_back(&tensors[operand]);
    tensors[node.results[0]] = KernelRun(*node.kernel(), std::move(operands), sizes).run();
  }
  std::vector<ModularTensor> results;
  results.reserve(graph.body.results.size());
  for (const ValueId result : graph.body.results) results.push_back(tensors[result]);
  return results;
}

}  // namespace insitu::testing
