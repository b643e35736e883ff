#include "memory/arrangement.h"

#include <algorithm>

#include "memory/address_map.h"
#include "memory/hazards.h"
#include "runtime/abi.h"
#include "support/arithmetic.h"

namespace insitu::memory {
namespace {

constexpr size_t kSmallMove = 8;
constexpr int64_t kMovesPerValue = 16;
constexpr int64_t kLeastBudget = 100'000;
/// Estimates are capped, so that sums of them cannot overflow.
constexpr int64_t kLargestEstimate = int64_t{1} << 42;

bool is_heavy(const Step& step) {
  const Kernel* kernel = step.node->kernel();
  if (kernel == nullptr || !kernel->locals.empty()) return true;
  bool reduces = false;
  visit(kernel->pieces[step.piece].body,
        [&](const Scalar& scalar) { reduces |= scalar->op == ScalarOp::Reduce; });
  return reduces;
}

bool has_contiguous_rows(const TensorType& type, const Region& region) {
  for (size_t d = type.rank(); d-- > 0;) {
    if (type.shape[d] != 1) return region.strides[d] == size_of(type.dtype);
  }
  return true;
}

bool is_aligned(const TensorType& type, const Region& region) {
  auto is_whole = [&](const Index& bytes) {
    return exact_div(bytes, size_of(type.dtype)).has_value();
  };
  return is_whole(region.offset) &&
         std::all_of(region.strides.begin(), region.strides.end(), is_whole);
}

}  // namespace

int64_t typical_bytes(const Graph& graph, const Index& bytes, int64_t threads) {
  try {
    int64_t count = checked_multiply(graph.typical(bytes), threads);
    return round_up(std::clamp<int64_t>(count, 1, kLargestEstimate), abi::kArenaAlignment);
  } catch (const Error&) {  // The typical size overflows, though real ones need not.
    return kLargestEstimate;
  }
}

Arrangement::Arrangement(const Graph& graph, const IdVector<ValueId, KernelPlan>& kernels,
                         const Options& options)
    : graph_(graph),
      options_(options),
      facts_(graph),
      timeline_(graph, kernels, facts_),
      profile_(timeline_.length()),
      homes_(graph.values.size()),
      erased_(timeline_.length()),
      written_(timeline_.length()),
      budget_(kLeastBudget + kMovesPerValue * static_cast<int64_t>(graph.values.size())) {
  add_interface_buffers();
  for_each_node(graph.body, [&](const Node& node) { add_node_buffers(node); });
  for (ValueId value : graph.values.ids()) {
    if (!timeline_.is_mentioned(value) || region(value).storage.valid()) continue;
    if (graph.values[value].constant) {
      add_buffer({value}, {Storage::Kind::Constant}, graph.type(value).shape);
    } else {
      add_temporary({value});
    }
  }
  for (Time time = 0; time < timeline_.length(); ++time) {
    const Step* step = timeline_.step(time);
    if (step == nullptr) continue;
    note_uses(*step);
    if (step->is_builtin) continue;
    const Index& scratch = kernels[step->write.value].schedule->scratch_bytes;
    if (scratch != 0) profile_.add({time, time}, typical_bytes(graph, scratch, options.threads));
  }
}

void Arrangement::add_buffer(const ValueIds& members, Storage storage, const Indices& shape) {
  DType dtype = graph_.type(members[0]).dtype;
  Buffer buffer{.used_bytes = product(shape) * size_of(dtype)};
  if (storage.bytes == 0) storage.bytes = buffer.used_bytes;
  buffer.is_movable = storage.kind == Storage::Kind::Arena || storage.kind == Storage::Kind::Heap;
  buffer.is_writable = buffer.is_movable || storage.kind == Storage::Kind::Output;
  buffer.weight = buffer.is_movable ? typical_bytes(graph_, storage.bytes) : 0;
  buffer.storage = std::move(storage);
  StorageId id = buffers_.add(std::move(buffer));
  Interval span;
  for (ValueId member : members) {
    enter(member, canonical(graph_.type(member), {id, 0, dense_strides(dtype, shape)}));
    span = span.hull(timeline_.life(member).span());
  }
  set_span(id, span);
}

void Arrangement::add_temporary(const ValueIds& members) {
  const TensorType& type = graph_.type(members[0]);
  auto bound = facts_.largest(type.byte_count());
  Storage storage{bound ? Storage::Kind::Arena : Storage::Kind::Heap};
  if (bound) storage.bytes = *bound;
  add_buffer(members, storage, type.shape);
}

void Arrangement::add_interface_buffers() {
  const Block& body = graph_.body;
  for (const Carry& carry : graph_.carried) {
    ValueId input = body.parameters[carry.input];
    add_buffer({input, body.results[carry.output]}, {Storage::Kind::Input, carry.input},
               capacity_of(graph_.type(input)));
    buffers_[region(input).storage].is_writable = true;
  }
  for (size_t i = 0; i < body.parameters.size(); ++i) {
    ValueId input = body.parameters[i];
    if (region(input).storage.valid()) continue;
    add_buffer({input}, {Storage::Kind::Input, i}, graph_.type(input).shape);
  }
  for (ValueId input : graph_.donated) {
    Buffer& buffer = buffers_[region(input).storage];
    buffer.is_writable = true;
  }
  for (size_t i = 0; i < body.results.size(); ++i) {
    ValueId output = body.results[i];
    homes_[output].is_slot = true;
    if (region(output).storage.valid()) continue;
    add_buffer({output}, {Storage::Kind::Output, i}, graph_.type(output).shape);
  }
}

void Arrangement::add_node_buffers(const Node& node) {
  if (std::holds_alternative<UnknownCall>(node.op)) {
    for (ValueId result : node.results) {
      add_temporary({result});
      buffers_[region(result).storage].is_movable = false;
    }
  }
  for (size_t i = 0; i < node.results.size() && !node.blocks().empty(); ++i) {
    ValueIds slot{node.results[i]};
    for (const Block* block : node.blocks()) slot.push_back(block->results[i]);
    if (const auto* loop = std::get_if<Loop>(&node.op)) {
      slot.push_back(node.operands[i + 1]);
      slot.push_back(loop->body.parameters[i]);
    }
    for (ValueId member : slot) homes_[member].is_slot = homes_[member].must_be_dense = true;
    add_temporary(slot);
  }
}

void Arrangement::note_uses(const Step& step) {
  bool heavy = options_.keep_rows_contiguous && is_heavy(step);
  auto note = [&](const Access& access) {
    homes_[access.value].has_heavy_user |= heavy;
    homes_[access.value].must_be_dense |= step.is_builtin;
  };
  note(step.write);
  std::for_each(step.reads.begin(), step.reads.end(), note);
  homes_[step.write.value].is_computed |= !step.is_copy;
}

void Arrangement::enter(ValueId value, Region region) {
  Buffer& buffer = buffers_[region.storage];
  const Life& life = timeline_.life(value);
  buffer.members.push_back(value);
  buffer.lives.insert(life.span(), value);
  for (Time time = life.writing.first; time <= life.writing.last; ++time) {
    if (timeline_.step(time) == nullptr) break;
    if (!erased_[time]) buffer.writes.insert(time);
    written_[time].reset();
  }
  homes_[value].bytes = bytes_of(graph_.type(value), region);
  homes_[value].region = std::move(region);
}

void Arrangement::leave(ValueId value) {
  Buffer& buffer = buffers_[region(value).storage];
  const Life& life = timeline_.life(value);
  buffer.lives.erase(life.span(), value);
  if (timeline_.step(life.writing.first) == nullptr) return;
  buffer.writes.erase(buffer.writes.lower_bound(life.writing.first),
                      buffer.writes.upper_bound(life.writing.last));
}

void Arrangement::update_erasure(ValueId value) {
  auto update = [&](Time time) {
    const Step* step = timeline_.step(time);
    if (step == nullptr || !step->is_copy) return;
    erased_[time] = have_one_address(step->write, step->reads[0]);
    auto& writes = buffers_[region(step->write.value).storage].writes;
    if (erased_[time]) {
      writes.erase(time);
    } else {
      writes.insert(time);
    }
  };
  const Life& life = timeline_.life(value);
  for (Time time = life.writing.first; time <= life.writing.last; ++time) {
    if (timeline_.step(time) == nullptr) break;
    update(time);
  }
  for (const Read& read : life.reads) update(read.time);
}

void Arrangement::set_span(StorageId id, Interval span) {
  Buffer& buffer = buffers_[id];
  profile_.add(buffer.span, -buffer.weight);
  profile_.add(span, buffer.weight);
  buffer.span = span;
}

std::optional<Sweep> Arrangement::sweep(const Access& access) const {
  return sweep_of(access, graph_.type(access.value), region(access.value));
}

ByteSet Arrangement::footprint(const Access& access) const {
  auto found = sweep(access);
  return found ? bytes_of(*found, access.width) : bytes(access.value);
}

const ByteSet& Arrangement::written(Time time) const {
  const Step& step = *timeline_.step(time);
  const Kernel* kernel = step.node->kernel();
  if (kernel == nullptr || kernel->is_plain()) return bytes(step.write.value);
  if (!written_[time]) written_[time] = std::make_unique<ByteSet>(footprint(step.write));
  return *written_[time];
}

bool Arrangement::have_one_address(const Access& a, const Access& b) const {
  if (region(a.value).storage != region(b.value).storage || a.width != b.width) return false;
  auto address = address_of(a, graph_.type(a.value), region(a.value));
  return address && address == address_of(b, graph_.type(b.value), region(b.value));
}

bool Arrangement::can_move(const Link& link) const {
  const Buffer& buffer = buffers_[link.from.storage];
  if (!buffer.is_movable) return false;
  ByteSet walked = make_byte_set(link.from.offset, link.width, link.extents, link.from.strides);
  return !walked.empty && !walked.repeats && walked.spans.empty() && walked.offset == 0 &&
         walked.run == buffer.used_bytes;
}

std::optional<Refusal> Arrangement::find_bad_home(ValueId value, const Region& region) const {
  using Cause = Refusal::Cause;
  const TensorType& type = graph_.type(value);
  const Home& home = homes_[value];
  if (!is_aligned(type, region) || (home.must_be_dense && !is_row_major(type, region))) {
    return Refusal{.cause = Cause::NoStrides};
  }
  if (options_.keep_rows_contiguous && (home.has_heavy_user || home.is_computed) &&
      !has_contiguous_rows(type, region)) {
    return Refusal{.cause = Cause::Slow, .witness = value};
  }
  Interval when = timeline_.life(value).span();
  auto is_known = [&](const Index& index) { return timeline_.is_known_during(index, when); };
  if (!is_known(region.offset) ||
      !std::all_of(region.strides.begin(), region.strides.end(), is_known)) {
    return Refusal{.cause = Cause::Unproved};
  }
  return std::nullopt;
}

/// A buffer whose size depends on data is allocated by its first value, on behalf of all.
bool Arrangement::is_allocated_in_time(StorageId source, StorageId target) const {
  const Buffer& host = buffers_[target];
  if (!facts_.depends_on_data(host.storage.bytes)) return true;
  Interval span = host.span.hull(buffers_[source].span);
  Time first = span.first;
  if (!timeline_.is_known_during(host.storage.bytes, {first, first})) return false;
  for (StorageId id : {source, target}) {
    if (buffers_[id].span.first != first) continue;
    ValueIds found;
    buffers_[id].lives.find({first, first}, SIZE_MAX, found);
    return timeline_.life(found.front()).scope.contains(span);
  }
  return false;
}

std::optional<Refusal> Arrangement::move(const Link& link) {
  using Cause = Refusal::Cause;
  StorageId source = link.from.storage;
  StorageId target = link.to.storage;
  if (source == target || !can_move(link)) return Refusal{.cause = Cause::Settled};
  if (size_t count = buffers_[source].members.size(); count > kSmallMove) {
    if (budget_ <= 0) return Refusal{.cause = Cause::Unproved};
    budget_ -= static_cast<int64_t>(count);
  }
  if (!is_allocated_in_time(source, target)) return Refusal{.cause = Cause::Unproved};

  AddressMap map(link);
  std::vector<Region> regions;
  for (ValueId member : buffers_[source].members) {
    auto moved = map.apply(graph_.type(member), region(member));
    if (!moved) return Refusal{.cause = Cause::NoStrides};
    if (auto refusal = find_bad_home(member, *moved)) return refusal;
    regions.push_back(std::move(*moved));
  }

  ValueIds members = std::exchange(buffers_[source].members, {});
  Move& record = moves_.emplace_back(Move{source, target, buffers_[target].span});
  for (size_t i = 0; i < members.size(); ++i) {
    record.regions.push_back(region(members[i]));
    leave(members[i]);
    enter(members[i], std::move(regions[i]));
  }
  for (ValueId member : members) update_erasure(member);
  set_span(target, buffers_[target].span.hull(buffers_[source].span));
  set_span(source, {});

  auto hazard = find_hazard(*this, members);
  if (hazard) undo(moves_.size() - 1);
  return hazard;
}

void Arrangement::undo(size_t count) {
  for (; moves_.size() > count; moves_.pop_back()) {
    Move& record = moves_.back();
    ValueIds& all = buffers_[record.target].members;
    ValueIds members(all.end() - std::ssize(record.regions), all.end());
    all.resize(all.size() - members.size());
    Interval span;
    for (size_t i = 0; i < members.size(); ++i) {
      leave(members[i]);
      enter(members[i], std::move(record.regions[i]));
      span = span.hull(timeline_.life(members[i]).span());
    }
    for (ValueId member : members) update_erasure(member);
    set_span(record.target, record.target_span);
    set_span(record.source, span);
  }
}

}  // namespace insitu::memory
