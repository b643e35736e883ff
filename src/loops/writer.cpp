#include "loops/writer.h"

#include <algorithm>

#include "support/error.h"

namespace insitu::loops {
namespace {

std::vector<int32_t> ids_of(const std::vector<Register>& args) {
  std::vector<int32_t> ids;
  for (Register arg : args) {
    if (arg) ids.push_back(arg.id);
  }
  return ids;
}

std::optional<int64_t> fold_integers(Op op, int64_t a, int64_t b) {
  switch (op) {
    case Op::Add:
      return static_cast<uint64_t>(a) + static_cast<uint64_t>(b);
    case Op::Sub:
      return static_cast<uint64_t>(a) - static_cast<uint64_t>(b);
    case Op::Equal:
      return a == b;
    case Op::Less:
      return a < b;
    case Op::LessEqual:
      return a <= b;
    default:
      return std::nullopt;
  }
}

bool gives_bool(Op op) { return op >= Op::Equal && op <= Op::IsNan; }

}  // namespace

Writer::Writer(std::string name, std::vector<Type> parameters)
    : function_{.name = std::move(name), .parameters = std::move(parameters)}, scopes_(1) {}

Function Writer::finish() {
  function_.body = std::move(scopes_.front().block);
  return std::move(function_);
}

Register Writer::add(Instruction instruction, size_t depth) {
  Register made{this, static_cast<int32_t>(function_.instructions.size()), instruction.type};
  function_.instructions.push_back(std::move(instruction));
  depths_.push_back(depth);
  scopes_[depth].block.push_back(made.id);
  return made;
}

Register Writer::add_once(Instruction instruction, size_t depth) {
  const Type type = instruction.type;
  Key key{{static_cast<int64_t>(instruction.op), static_cast<int64_t>(type.dtype),
           type.pointer ? -type.lanes : type.lanes, instruction.number},
          instruction.name};
  key.first.insert(key.first.end(), instruction.args.begin(), instruction.args.end());
  auto [entry, fresh] = made_.try_emplace(key);
  if (!fresh) return {this, entry->second, type};
  if (depth > 0) scopes_[depth].keys.push_back(std::move(key));
  Register made = add(std::move(instruction), depth);
  entry->second = made.id;
  return made;
}

Register Writer::parameter(size_t position) {
  return pure(Op::Parameter, function_.parameters.at(position), {}, static_cast<int64_t>(position));
}

Register Writer::constant(Type type, int64_t bits) { return pure(Op::Constant, type, {}, bits); }

Register Writer::real(Type type, double value) {
  return constant(type, static_cast<int64_t>(encode_float(value, type.dtype)));
}

Register Writer::pure(Op op, Type type, const std::vector<Register>& args, int64_t number,
                      const std::string& name) {
  size_t depth = 0;
  for (Register arg : args) depth = std::max(depth, depths_[arg.id]);
  ensure(depth < scopes_.size(), "a register is used within its scope");
  return add_once({op, type, ids_of(args), number, name}, depth);
}

Register Writer::fold(Op op, const std::vector<Register>& args) {
  if (op == Op::Select && known(args[0])) return args[*known(args[0]) != 0 ? 1 : 2];
  if (args.size() != 2 || args[0].type != kInteger) return {};
  auto left = known(args[0]);
  auto right = known(args[1]);
  if (auto folded = left && right ? fold_integers(op, *left, *right) : std::nullopt) {
    return constant({gives_bool(op) ? DType::Bool : DType::I64}, *folded);
  }
  if ((op == Op::Add || op == Op::Sub) && right == 0) return args[0];
  if (op == Op::Mul && right == 1) return args[0];
  if ((op == Op::Add && left == 0) || (op == Op::Mul && left == 1)) return args[1];
  return {};
}

Register Writer::apply(Op op, std::vector<Register> args, const std::string& name) {
  if (Register folded = fold(op, args)) return folded;
  Type type = args.back().type;
  for (Register arg : args) type.lanes = std::max(type.lanes, arg.type.lanes);
  for (Register& arg : args) arg = widen(arg, type.lanes);
  return pure(op, gives_bool(op) ? type.with(DType::Bool) : type, args, 0, name);
}

Register Writer::effect(Op op, Type type, const std::vector<Register>& args,
                        const std::string& name) {
  return add({op, type, ids_of(args), 0, name}, scopes_.size() - 1);
}

Register Writer::widen(Register value, int32_t lanes) {
  if (value.type.lanes == lanes) return value;
  ensure(!value.is_vector(), "vectors in one expression have one width");
  Type wide{value.type.dtype, lanes, value.type.pointer};
  return known(value) ? constant(wide, *known(value)) : pure(Op::Splat, wide, {value});
}

Register Writer::convert(DType dtype, Register value) {
  return value.type.dtype == dtype ? value : pure(Op::Convert, value.type.with(dtype), {value});
}

Register Writer::bitcast(DType dtype, Register value) {
  return value.type.dtype == dtype ? value : pure(Op::Bitcast, value.type.with(dtype), {value});
}

Register Writer::offset(Register pointer, Register bytes) {
  if (known(bytes) == 0) return pointer;
  int32_t lanes = std::max(pointer.type.lanes, bytes.type.lanes);
  return pure(Op::Offset, {.lanes = lanes, .pointer = true}, {pointer, bytes});
}

Register Writer::lane(Register value, Register number) {
  if (!value.is_vector()) return value;
  return pure(Op::Extract, {value.type.dtype, 1, value.type.pointer}, {value, number});
}

Register Writer::slot(int64_t bytes) { return add({Op::Slot, kPointer, {}, bytes}, 0); }

Register Writer::variable(Register initial) {
  Register address = slot(size_of(initial.type.dtype) * initial.type.lanes);
  store(initial, address);
  return address;
}

Register Writer::load(Type type, Register address, Register mask) {
  if (type.dtype != DType::Bool) return effect(Op::Load, type, {address, mask});
  Register bytes = load(type.with(DType::U8), address, mask);
  return ~equal(bytes, constant(bytes.type, 0));
}

Register Writer::load_unchanging(Type type, Register address, Register mask) {
  if (type.dtype == DType::Bool) return load(type, address, mask);
  return add_once({Op::Load, type, ids_of({address, mask})}, scopes_.size() - 1);
}

void Writer::prefetch(Register address) {
  add_once({Op::Prefetch, kPointer, {address.id}}, scopes_.size() - 1);
}

void Writer::forget_loads() {
  std::erase_if(made_, [](const auto& entry) {
    return entry.first.first[0] == static_cast<int64_t>(Op::Load);
  });
}

void Writer::store(Register value, Register address, Register mask) {
  if (value.type.dtype == DType::Bool) value = convert(DType::U8, value);
  effect(Op::Store, value.type, {value, address, mask});
}

Block Writer::nested(const std::function<void()>& body) {
  scopes_.emplace_back();
  if (body) body();
  Scope scope = std::move(scopes_.back());
  scopes_.pop_back();
  for (const Key& key : scope.keys) made_.erase(key);
  return std::move(scope.block);
}

void Writer::loop(Register begin, Register end, const std::function<void(Register)>& body) {
  if (known(begin) && known(end) && *known(end) <= *known(begin)) return;
  Register counter{this, static_cast<int32_t>(function_.instructions.size()), kInteger};
  function_.instructions.push_back({Op::For, kInteger, {begin.id, end.id}});
  depths_.push_back(scopes_.size());
  Block block = nested([&] { body(counter); });
  function_.instructions[counter.id].blocks = {std::move(block)};
  scopes_.back().block.push_back(counter.id);
}

void Writer::branch(Register condition, const std::function<void()>& then,
                    const std::function<void()>& otherwise) {
  if (auto decided = known(condition)) {
    const auto& taken = *decided != 0 ? then : otherwise;
    if (taken) taken();
    return;
  }
  Block first = nested(then);
  Block second = nested(otherwise);
  add({.op = Op::If, .args = {condition.id}, .blocks = {first, second}}, scopes_.size() - 1);
}

std::optional<int64_t> Writer::known(Register value) const {
  const Instruction& source = function_.instructions[value.id];
  return source.op == Op::Constant ? std::optional(source.number) : std::nullopt;
}

}  // namespace insitu::loops
