#include "loops/frame.h"

#include <algorithm>
#include <bit>

#include "plan/plan.h"

namespace insitu::loops {

Frame::Frame(std::string name, std::vector<Type> parameters, const std::vector<Symbol>& symbols)
    : writer_(std::move(name), std::move(parameters)), symbols_(symbols) {}

Register Frame::word(Register array, size_t number) {
  return writer_.offset(array, writer_.integer(static_cast<int64_t>(8 * number)));
}

void Frame::fault(Register number, Register left, Register right) {
  writer_.store(left, field(offsetof(abi::Context, fault_left)));
  writer_.store(right, field(offsetof(abi::Context, fault_right)));
  writer_.store(number, field(offsetof(abi::Context, fault)));
}

void Frame::tell_sanitizer(size_t offset, std::vector<Register> args) {
  Register table = read_field(kPointer, offsetof(abi::Context, sanitizer));
  args.insert(args.begin(), {writer_.load(kPointer, word(table, offset / 8)), context()});
  writer_.effect(Op::Call, kInteger, args);
}

Register Frame::size_address(const Index& size) {
  if (size == thread_count()) return field(offsetof(abi::Context, threads));
  auto found = std::find_if(symbols_.begin(), symbols_.end(),
                            [&](const Symbol& symbol) { return symbol.size == size; });
  ensure(found != symbols_.end(), "each size and axis in an index has a value");
  return word(read_field(kPointer, offsetof(abi::Context, sizes)), found - symbols_.begin());
}

void Frame::keep_size(const Index& size) {
  variables_[size] = writer_.load(kInteger, size_address(size));
}

Index Frame::bind(const Index& extent, Register value) {
  if (auto constant = writer_.known(value)) return *constant;
  Index axis = Index::axis(extent);
  bind_existing(axis, value);
  return axis;
}

void Frame::bind_existing(const Index& axis, Register value) { variables_[axis] = value; }

Register Frame::divide(const AtomNode& atom) {
  Writer& w = writer_;
  Register a = value(atom.left);
  Register b = value(atom.right);
  bool remainder = atom.kind == AtomKind::Mod;
  auto constant = atom.right.as_constant();
  if (constant && std::has_single_bit(static_cast<uint64_t>(*constant))) {
    if (remainder) return a & w.integer(*constant - 1);
    return w.apply(Op::ShiftRight,
                   {a, w.integer(std::countr_zero(static_cast<uint64_t>(*constant)))});
  }
  Register zero = w.integer(0);
  Register quotient;
  if (provably_nonnegative(atom.left) && provably_nonnegative(atom.right)) {
    Register divisor = w.bitcast(DType::U64, w.apply(Op::Max, {b, w.integer(1)}));
    quotient = w.bitcast(DType::I64, w.bitcast(DType::U64, a) / divisor);
    if (!constant && !remainder) quotient = select(equal(b, zero), zero, quotient);
  } else {
    Register negative = less(b, zero);
    Register dividend = select(negative, zero - a, a);
    Register divisor = w.apply(Op::Max, {select(negative, zero - b, b), w.integer(1)});
    quotient = dividend / divisor;
    quotient = quotient - w.convert(DType::I64, less(dividend, quotient * divisor));
    quotient = select(equal(b, zero), zero, quotient);
  }
  return remainder ? a - quotient * b : quotient;
}

Register Frame::atom_value(const Atom& atom) {
  if (atom->kind == AtomKind::FloorDiv || atom->kind == AtomKind::Mod) return divide(*atom);
  if (atom->kind == AtomKind::Min || atom->kind == AtomKind::Max) {
    return writer_.apply(atom->kind == AtomKind::Min ? Op::Min : Op::Max,
                         {value(atom->left), value(atom->right)});
  }
  Index variable(atom);
  auto found = variables_.find(variable);
  return found != variables_.end() ? found->second : writer_.load(kInteger, size_address(variable));
}

std::vector<Register> Frame::terms_outermost_first(const Index& index) {
  auto outermost_first = [&](std::vector<Register>& parts) {
    std::stable_sort(parts.begin(), parts.end(), [&](Register a, Register b) {
      return std::pair(a.is_vector(), writer_.depth(a)) <
             std::pair(b.is_vector(), writer_.depth(b));
    });
  };
  std::vector<Register> terms;
  for (const Term& term : index.terms()) {
    std::vector<Register> factors;
    for (const Atom& atom : term.atoms) factors.push_back(atom_value(atom));
    outermost_first(factors);
    Register product = writer_.integer(term.coefficient);
    for (Register factor : factors) product = factor * product;
    terms.push_back(product);
  }
  outermost_first(terms);
  return terms;
}

Register Frame::value(const Index& index) {
  Register sum = writer_.integer(0);
  for (Register term : terms_outermost_first(index)) sum = sum + term;
  return sum + writer_.integer(index.constant_term());
}

Register Frame::address(Register base, const Index& bytes) {
  std::vector<Register> terms = terms_outermost_first(bytes);
  // The innermost terms are summed apart, as the rows of a register tile have them in common.
  Register shared = writer_.integer(0);
  for (Register term : terms) {
    if (writer_.depth(term) < writer_.depth(terms.back())) {
      base = writer_.offset(base, term);
    } else {
      shared = shared + term;
    }
  }
  return writer_.offset(writer_.offset(base, shared), writer_.integer(bytes.constant_term()));
}

bool Frame::varies(const Index& index) const {
  Indices axes;
  collect_axes(index, axes);
  return std::any_of(axes.begin(), axes.end(), [&](const Index& axis) {
    auto found = variables_.find(axis);
    return found != variables_.end() && found->second.is_vector();
  });
}

void Frame::loop(const Index& count, const Index& most,
                 const std::function<void(const Index&)>& body) {
  if (count == 1) {
    body(0);
    return;
  }
  writer_.loop(writer_.integer(0), value(count),
               [&](Register counter) { body(bind(most, counter)); });
}

}  // namespace insitu::loops
