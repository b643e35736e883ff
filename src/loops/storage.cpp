#include "loops/storage.h"

#include <algorithm>

namespace insitu::loops {

StorageMap::StorageMap(const Plan& plan, Frame& frame)
    : plan_(plan),
      frame_(frame),
      writer_(frame.writer()),
      places_(plan.storages.size()),
      next_slot_(plan.graph.body.results.size()) {
  frame.keep_size(thread_count());
  for (const Symbol& symbol : plan.graph.symbols) {
    if (symbol.origin == Symbol::Origin::Input) frame.keep_size(symbol.size);
  }
  std::vector<StorageId> in_arena;
  for (StorageId id : plan.storages.ids()) {
    const Storage& storage = plan.storages[id];
    if (storage.kind == Storage::Kind::Arena) in_arena.push_back(id);
    if (storage.kind == Storage::Kind::Heap)
      late_arenas_[plan.graph.symbols[storage.number].size].storages.push_back(id);
  }
  arena_bytes_ = stack(in_arena);
}

Register StorageMap::stack(const std::vector<StorageId>& storages) {
  auto higher = [&](Register a, Register b) {
    auto left = writer_.known(a);
    auto right = writer_.known(b);
    if (left && right) return *left < *right ? b : a;
    return left == 0 ? b : writer_.apply(Op::Max, {a, b});
  };
  Register height = writer_.integer(0);
  std::map<StorageId, Register> ends;
  std::map<Index, Register> sizes;
  for (StorageId id : storages) {
    const Storage& storage = plan_.storages[id];
    places_[id] = writer_.integer(0);
    for (StorageId lower : storage.below) places_[id] = higher(places_[id], ends.at(lower));
    for (const auto& [lower, distance] : storage.overlaps)
      places_[id] = higher(places_[id], places_[lower] + writer_.integer(distance));
    Register& bytes = sizes[storage.bytes];
    if (!bytes) {
      // A size may be negative in a branch that is not taken.
      bytes = capped(max(ceil_div(storage.bytes, abi::kArenaAlignment), 0) * abi::kArenaAlignment);
    }
    ends[id] = places_[id] + bytes;
    height = higher(height, ends[id]);
  }
  return height;
}

Register StorageMap::capped(const Index& bytes) {
  constexpr int64_t kUnobtainable = int64_t{1} << 48;
  if (bytes.is_constant()) return writer_.integer(std::min(bytes.constant_term(), kUnobtainable));
  Register fits = less(approximate(bytes), writer_.real({DType::F64}, kUnobtainable));
  return select(fits, frame_.value(bytes), writer_.integer(kUnobtainable));
}

Register StorageMap::approximate(const Index& size) {
  auto real = [&](int64_t number) {
    return writer_.real({DType::F64}, static_cast<double>(number));
  };
  auto of_atom = [&](const Atom& atom) {
    if (atom->kind == AtomKind::Size || atom->kind == AtomKind::Mod)
      return writer_.convert(DType::F64, frame_.value(Index(atom)));
    Register a = approximate(atom->left);
    Register b = approximate(atom->right);
    if (atom->kind == AtomKind::FloorDiv) return a / select(equal(b, real(0)), real(1), b);
    return select(atom->kind == AtomKind::Min ? less(a, b) : less(b, a), a, b);
  };
  Register sum = real(size.constant_term());
  for (const Term& term : size.terms()) {
    Register part = real(term.coefficient);
    for (const Atom& atom : term.atoms) part = part * of_atom(atom);
    sum = sum + part;
  }
  return sum;
}

bool StorageMap::depends_on_data(const Index& size) const {
  const std::vector<Symbol>& symbols = plan_.graph.symbols;
  return std::any_of(symbols.begin(), symbols.end(), [&](const Symbol& symbol) {
    return symbol.origin != Symbol::Origin::Input && size.uses(symbol.size);
  });
}

Register StorageMap::call_allocate(size_t slot, Register bytes) {
  return writer_.effect(Op::Call, kPointer,
                        {frame_.read_field(kPointer, offsetof(abi::Context, allocate)),
                         frame_.context(), writer_.integer(static_cast<int64_t>(slot)), bytes});
}

bool StorageMap::allocate_output(StorageId id) {
  const Storage& storage = plan_.storages[id];
  if (storage.kind != Storage::Kind::Output || places_[id]) return false;
  const Indices& shape = plan_.graph.type(plan_.graph.body.results[storage.number]).shape;
  if (std::ranges::none_of(shape, [&](const Index& size) { return depends_on_data(size); }))
    return false;
  places_[id] = call_allocate(storage.number, capped(storage.bytes));
  Register outputs = frame_.read_field(kPointer, offsetof(abi::Context, outputs));
  writer_.store(places_[id], frame_.word(outputs, storage.number));
  return true;
}

bool StorageMap::allocate_late_arena(const Index& size) {
  auto found = late_arenas_.find(size);
  if (found == late_arenas_.end()) return false;
  Register bytes = stack(found->second.storages);
  found->second.start = call_allocate(next_slot_++, bytes);
  return true;
}

Register StorageMap::address(StorageId id) {
  const Storage& storage = plan_.storages[id];
  auto field = [&](size_t offset) { return frame_.read_field(kPointer, offset); };
  auto entry = [&](size_t table) {
    return writer_.load(kPointer, frame_.word(field(table), storage.number));
  };
  switch (storage.kind) {
    case Storage::Kind::Input:
      return entry(offsetof(abi::Context, inputs));
    case Storage::Kind::Output:
      return entry(offsetof(abi::Context, outputs));
    case Storage::Kind::Constant:
      return entry(offsetof(abi::Context, constants));
    case Storage::Kind::Arena:
      return writer_.offset(field(offsetof(abi::Context, arena)), places_[id]);
    default:
      ensure(static_cast<bool>(places_[id]), "a storage is allocated before its use");
      return writer_.offset(late_arenas_.at(plan_.graph.symbols[storage.number].size).start,
                            places_[id]);
  }
}

Register StorageMap::address(ValueId value) {
  const Region& region = plan_.regions[value];
  return frame_.address(address(region.storage), region.offset);
}

}  // namespace insitu::loops
