#include "byte_machine.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <numeric>
#include <set>

#include "graph/interpreter.h"
#include "plan/facts.h"
#include "support/arithmetic.h"

namespace insitu::testing {
namespace {

using Numbers = std::vector<int64_t>;
using Kind = Verdict::Kind;

constexpr int64_t kThreads = 2;
constexpr int64_t kLargestNumber = 1000;

/// Calls `body` with each point of a box, in row-major order.
void for_each_point(const Numbers& extents, const std::function<void(const Numbers&)>& body) {
  if (std::any_of(extents.begin(), extents.end(), [](int64_t n) { return n <= 0; })) return;
  Numbers point(extents.size());
  for (size_t d = 1; d > 0;) {
    body(point);
    for (d = point.size(); d > 0 && ++point[d - 1] == extents[d - 1]; --d) point[d - 1] = 0;
  }
}

class ByteMachine {
 public:
  /// A `lenient` machine carries on past stale and racy loads.
  ByteMachine(const Plan& plan, bool lenient)
      : lenient_(lenient),
        plan_(plan),
        graph_(plan.graph),
        blocks_(plan.storages.size()),
        held_(graph_.values.size()) {}

  std::vector<Tensor> run(const std::vector<Tensor>& inputs) {
    sizes_[thread_count().name()] = kThreads;
    for (size_t i = 0; i < inputs.size(); ++i) {
      const Indices& shape = graph_.type(graph_.body.parameters[i]).shape;
      for (size_t d = 0; d < shape.size(); ++d) {
        if (shape[d].is_size()) sizes_[shape[d].name()] = inputs[i].shape[d];
      }
    }
    lay_out_storages();
    for (size_t i = 0; i < inputs.size(); ++i) adopt(graph_.body.parameters[i], inputs[i]);
    for (ValueId value : graph_.values.ids()) {
      const auto& constant = graph_.values[value].constant;
      if (constant && plan_.regions[value].storage.valid()) adopt(value, *constant);
    }
    run_block(graph_.body);
    std::vector<Tensor> outputs;
    for (ValueId result : graph_.body.results) outputs.push_back(read_all(result));
    return outputs;
  }

 private:
  struct Extent {
    int64_t start = 0;
    int64_t bytes = 0;
  };
  /// For each row-major byte of a value: where it is, and the tag that should be there.
  struct Held {
    Numbers shape;
    Numbers addresses;
    Numbers tags;
  };
  /// The loads of one piece: who makes each, as a point or, through a stage, as a tile.
  struct Reader {
    int64_t address = 0;
    int64_t number = 0;
    bool is_tile = false;
  };

  void stop(Kind kind, ValueId value, const char* what) const {
    if (lenient_ && kind != Kind::Stray) return;
    throw Verdict{kind, fmt::format("{}: {}", graph_.values[value].name, what)};
  }

  int64_t number_of(const Index& index) const {
    return evaluate(index, [&](const AtomNode& atom) {
      return atom.kind == AtomKind::Axis ? axes_.at(atom.id) : sizes_.at(atom.name);
    });
  }

  int64_t reserve(int64_t bytes) {
    int64_t start = std::ssize(data_);
    data_.resize(start + bytes, std::byte{0xCD});
    tags_.resize(data_.size());
    return start;
  }

  /// Lays out the arena, or with a size the late arena that waits for it.
  void lay_out_arena(const std::optional<Index>& size) {
    const int64_t base = std::ssize(data_);
    for (StorageId id : plan_.storages.ids()) {
      const Storage& storage = plan_.storages[id];
      if (storage.kind != (size ? Storage::Kind::Heap : Storage::Kind::Arena) ||
          (size && graph_.symbols[storage.number].size != *size)) {
        continue;
      }
      blocks_[id] = {base, std::max<int64_t>(number_of(storage.bytes), 0)};
      for (StorageId lower : storage.below) {
        int64_t end = blocks_[lower].start + round_up(blocks_[lower].bytes, 64);
        blocks_[id].start = std::max(blocks_[id].start, end);
      }
      for (const auto& [lower, distance] : storage.overlaps)
        blocks_[id].start = std::max(blocks_[id].start, blocks_[lower].start + distance);
      reserve(std::max<int64_t>(blocks_[id].start + blocks_[id].bytes - std::ssize(data_), 0));
    }
  }

  void lay_out_storages() {
    SizeFacts facts(graph_);
    std::set<StorageId> dynamic;
    lay_out_arena({});
    for (StorageId id : plan_.storages.ids()) {
      const Storage& storage = plan_.storages[id];
      if (storage.kind == Storage::Kind::Arena || storage.kind == Storage::Kind::Heap) continue;
      if (facts.depends_on_data(storage.bytes)) {
        dynamic.insert(id);
      } else {
        allocate(id);
      }
    }
    for_each_node(graph_.body, [&](const Node& node) {
      for (ValueId result : node.results) {
        StorageId id = plan_.regions[result].storage;
        if (dynamic.erase(id) > 0) allocations_.emplace(&node, id);
      }
    });
  }

  void allocate(StorageId id) {
    int64_t bytes = number_of(plan_.storages[id].bytes);
    blocks_[id] = {reserve(bytes), bytes};
  }

  /// An address outside the storage is -1.
  Held& define(ValueId value) {
    const Region& region = plan_.regions[value];
    Indices sizes;
    collect_sizes(region.offset, sizes);
    for (const Index& stride : region.strides) collect_sizes(stride, sizes);
    for (const Index& size : sizes) {
      if (!sizes_.contains(size.name())) stop(Kind::Stray, value, "its place is not known yet");
    }
    const Extent& block = blocks_[region.storage];
    Held held{evaluate(graph_.type(value).shape, sizes_)};
    Numbers strides = evaluate(region.strides, sizes_);
    int64_t offset = number_of(region.offset);
    for_each_point(held.shape, [&](const Numbers& point) {
      int64_t at = std::inner_product(point.begin(), point.end(), strides.begin(), offset);
      for (int64_t end = at + size_of(graph_.type(value).dtype); at < end; ++at) {
        held.addresses.push_back(at >= 0 && at < block.bytes ? block.start + at : -1);
      }
    });
    held.tags.assign(held.addresses.size(), -1);
    return held_[value] = std::move(held);
  }

  int64_t address(ValueId value, int64_t byte) const {
    int64_t at = held_[value].addresses.at(byte);
    if (at < 0) stop(Kind::Stray, value, "an access is outside its storage");
    return at;
  }

  void put(ValueId value, int64_t byte, const Tensor& dense) {
    int64_t at = address(value, byte);
    data_[at] = dense.data[byte];
    tags_[at] = held_[value].tags[byte] = ++last_tag_;
  }

  void adopt(ValueId value, const Tensor& dense) {
    define(value);
    for (int64_t byte = 0; byte < dense.byte_count(); ++byte) put(value, byte, dense);
  }

  void expect_owned(ValueId value) const {
    const Storage& storage = plan_.storages[plan_.regions[value].storage];
    bool owned = storage.kind != Storage::Kind::Constant && storage.kind != Storage::Kind::Input;
    if (storage.kind == Storage::Kind::Input) {
      for (ValueId input : graph_.donated) owned |= input == graph_.body.parameters[storage.number];
      for (const Carry& carry : graph_.carried) owned |= carry.input == storage.number;
    }
    if (!owned) stop(Kind::Stray, value, "it is written to an input or a constant");
  }

  int64_t load(ValueId value, int64_t byte) const {
    int64_t at = address(value, byte);
    if (tags_[at] != held_[value].tags[byte]) stop(Kind::Stale, value, "a byte is overwritten");
    return at;
  }

  /// What lies at its addresses now, right or wrong.
  Tensor gather(ValueId value) const {
    const Held& held = held_[value];
    Tensor tensor = Tensor::allocate(graph_.type(value).dtype, held.shape);
    for (size_t byte = 0; byte < held.addresses.size(); ++byte) {
      tensor.data[byte] = held.addresses[byte] < 0 ? std::byte{} : data_[held.addresses[byte]];
    }
    return tensor;
  }

  Tensor read_all(ValueId value) const {
    for (int64_t byte = 0; byte < std::ssize(held_[value].tags); ++byte) load(value, byte);
    return gather(value);
  }

  int64_t read_number(ValueId value) const {
    Tensor tensor = read_all(value);
    int64_t number = 0;
    std::memcpy(&number, tensor.data, tensor.byte_count());
    return number;
  }

  void bind_each(const Indices& axes, const std::function<void()>& body) {
    for_each_point(evaluate(extents_of(axes), sizes_), [&](const Numbers& point) {
      for (size_t d = 0; d < axes.size(); ++d) axes_[axes[d].as_atom()->id] = point[d];
      body();
    });
  }

  /// The first byte of an element, or -1 if it is out of range, as it may be under a Guard.
  int64_t position(const Indices& indices, const TensorType& type) const {
    int64_t element = 0;
    for (size_t d = 0; d < indices.size(); ++d) {
      int64_t index = number_of(indices[d]);
      int64_t extent = number_of(type.shape[d]);
      if (index < 0 || index >= extent) return -1;
      element = element * extent + index;
    }
    return element * size_of(type.dtype);
  }

  /// Makes each load that `scalar` may: on both sides of a Guard, and at each place of a Lookup.
  void make_loads(const Node& node, const Scalar& scalar, Reader reader, int64_t tile) {
    const Kernel& kernel = *node.kernel();
    if (scalar->op == ScalarOp::Reduce || scalar->op == ScalarOp::Lookup) {
      if (scalar->op == ScalarOp::Lookup) make_loads(node, scalar->args[0], reader, tile);
      bind_each(scalar->indices, [&] { make_loads(node, scalar->args.back(), reader, tile); });
      return;
    }
    for (const Scalar& argument : scalar->args) make_loads(node, argument, reader, tile);
    if (!scalar->is_load()) return;
    int64_t first = scalar->op == ScalarOp::LoadBytes
                        ? number_of(scalar->indices[0])
                        : position(scalar->indices, kernel.type_of(scalar->source));
    if (first < 0 || first >= number_of(kernel.type_of(scalar->source).byte_count())) return;
    if (scalar->source.kind == Source::Kind::Operand) {
      for (int64_t byte = first; byte < first + size_of(scalar.dtype()); ++byte) {
        reader.address = load(node.operands[scalar->source.number], byte);
        readers_.push_back(reader);
      }
    } else if (scalar->source.kind == Source::Kind::Local &&
               staged_.emplace(tile, scalar->source.number, first).second) {
      const Stage& stage = kernel.locals[scalar->source.number];
      for (size_t d = 0; d < stage.axes.size(); ++d) {
        axes_[stage.axes[d].as_atom()->id] = number_of(scalar->indices[d]);
      }
      make_loads(node, stage.body, {0, tile, true}, tile);
    }
  }

  /// Tiles are taken to be as small as a schedule could make them along the axes that it cuts.
  int64_t current_tile(const Piece& piece, const tile::Box& box) const {
    int64_t tile = 0;
    for (size_t d = 0; d < piece.axes.size(); ++d) {
      const Index& extent = piece.axes[d].extent();
      if (provably_at_most(extent, box[d].extent)) continue;
      tile = tile * number_of(extent) + number_of(piece.axes[d]);
    }
    return tile;
  }

  void forward_piece(const Node& node, const Piece& piece) {
    Scalar source = piece.body->op == ScalarOp::Bitcast ? piece.body->args[0] : piece.body;
    ValueId result = node.results[0];
    if (!source->is_load()) stop(Kind::Stray, result, "an erased piece is no copy");
    ValueId operand = node.operands[source->source.number];
    bind_each(piece.axes, [&] {
      int64_t from = source->op == ScalarOp::Load ? position(source->indices, graph_.type(operand))
                                                  : number_of(source->indices[0]);
      std::copy_n(held_[operand].tags.begin() + from, size_of(source.dtype()),
                  held_[result].tags.begin() + position(piece.write, graph_.type(result)));
    });
  }

  /// Returns the bytes of the result that the piece may store.
  Numbers list_accesses(const Node& node, const Piece& piece, const tile::Box& box) {
    ValueId result = node.results[0];
    Indices lookups;
    for (const LookupAxis& lookup : piece.lookups) lookups.push_back(lookup.axis);
    readers_.clear();
    staged_.clear();
    Numbers stored;
    std::multimap<int64_t, std::pair<int64_t, int64_t>> writers;  // To the point and the tile.
    int64_t point = 0;
    bind_each(piece.axes, [&] {
      int64_t tile = current_tile(piece, box);
      Reader reader{0, ++point};
      bind_each(lookups, [&] {
        for (const LookupAxis& lookup : piece.lookups)
          make_loads(node, lookup.position, reader, tile);
        make_loads(node, piece.body, reader, tile);
        int64_t first = position(piece.write, graph_.type(result));
        for (int64_t byte = first; byte < first + size_of(graph_.type(result).dtype); ++byte) {
          stored.push_back(byte);
          writers.emplace(address(result, byte), std::pair(point, tile));
        }
      });
    });
    if (!stored.empty()) expect_owned(result);
    for (const Reader& reader : readers_) {
      for (auto [it, end] = writers.equal_range(reader.address); it != end; ++it) {
        if (reader.number == (reader.is_tile ? it->second.second : it->second.first)) continue;
        stop(Kind::Racy, result, "one point writes what another reads");
      }
    }
    return stored;
  }

  void run_kernel(const Node& node, const Kernel& kernel) {
    ValueId result = node.results[0];
    const KernelPlan& planned = plan_.kernels[result];
    std::vector<Tensor> operands;
    for (ValueId operand : node.operands) operands.push_back(gather(operand));
    define(result);
    if (planned.scratch) {
      std::fill_n(tags_.begin() + blocks_[*planned.scratch].start, blocks_[*planned.scratch].bytes,
                  0);
    }
    std::optional<Tensor> computed;
    for (size_t p = 0; p < kernel.pieces.size(); ++p) {
      if (planned.erased[p]) {
        forward_piece(node, kernel.pieces[p]);
        continue;
      }
      Numbers stored = list_accesses(node, kernel.pieces[p], planned.schedule->pieces[p].tile());
      for (int64_t byte : stored) {
        // A scatter may skip or read any byte that it may store, so what is there must be right.
        bool may_survive = !kernel.pieces[p].lookups.empty() && held_[result].tags[byte] >= 0;
        if (may_survive) load(result, byte);
      }
      if (!computed) computed = compute(kernel, operands, result);
      for (int64_t byte : stored) put(result, byte, *computed);
    }
  }

  Tensor compute(const Kernel& kernel, const std::vector<Tensor>& operands, ValueId result) const {
    try {
      return interpret(kernel, operands, sizes_);
    } catch (const Error&) {
      stop(Kind::Stale, result, "an index that it reads is overwritten");
      throw Verdict{Kind::Stale};
    }
  }

  void run_builtin(const Node& node, const BuiltinCall& call) {
    std::vector<Tensor> operands;
    for (ValueId operand : node.operands) operands.push_back(read_all(operand));
    Tensor result = interpret(call, operands, graph_.type(node.results[0]), sizes_);
    if (result.byte_count() > 0) expect_owned(node.results[0]);
    adopt(node.results[0], result);
    for (ValueId operand : node.operands) read_all(operand);
  }

  /// Each of `to` is meant to be the one of `from`, with no copy.
  void hand_over(const ValueIds& from, const ValueIds& to) {
    std::vector<Numbers> tags;
    for (ValueId value : from) tags.push_back(held_[value].tags);
    for (size_t i = 0; i < to.size(); ++i) define(to[i]).tags = tags[i];
  }

  void run_loop(const Node& node, const Loop& loop) {
    hand_over({node.operands.begin() + 1, node.operands.end()}, loop.body.parameters);
    for (int64_t trip = 0;
         trip < read_number(node.operands[0]) && read_number(loop.body.parameters[0]) != 0;
         ++trip) {
      if (trip > kLargestNumber) stop(Kind::Stray, node.operands[0], "a wild count of trips");
      sizes_[loop.trip.name()] = trip;
      lay_out_arena(loop.trip);
      run_block(loop.body);
      hand_over(loop.body.results, loop.body.parameters);
    }
    hand_over(loop.body.parameters, node.results);
  }

  void run_block(const Block& block) {
    for (const Node& node : block.nodes) {
      for (auto [it, end] = allocations_.equal_range(&node); it != end; ++it) allocate(it->second);
      if (const Kernel* kernel = node.kernel()) {
        run_kernel(node, *kernel);
      } else if (const auto* call = std::get_if<BuiltinCall>(&node.op)) {
        run_builtin(node, *call);
      } else if (const auto* bind = std::get_if<BindSize>(&node.op)) {
        int64_t size = sizes_[bind->size.name()] = read_number(node.operands[0]);
        if (size < 0 || size > kLargestNumber) stop(Kind::Stray, node.operands[0], "a wild size");
        lay_out_arena(bind->size);
      } else if (const auto* loop = std::get_if<Loop>(&node.op)) {
        run_loop(node, *loop);
      } else if (std::holds_alternative<If>(node.op)) {
        const Block& taken = *node.blocks()[read_number(node.operands[0]) != 0 ? 0 : 1];
        run_block(taken);
        hand_over(taken.results, node.results);
      }
    }
  }

  bool lenient_;
  const Plan& plan_;
  const Graph& graph_;
  SizeValues sizes_;
  std::map<int64_t, int64_t> axes_;
  std::vector<std::byte> data_;
  Numbers tags_;
  int64_t last_tag_ = 0;
  IdVector<StorageId, Extent> blocks_;
  IdVector<ValueId, Held> held_;
  std::multimap<const Node*, StorageId> allocations_;
  std::vector<Reader> readers_;
  std::set<std::tuple<int64_t, int32_t, int64_t>> staged_;  ///< Tile, stage and element.
};

}  // namespace

Verdict follow_plan(const Plan& plan, const std::vector<Tensor>& inputs) {
  try {
    return {.outputs = ByteMachine(plan, false).run(inputs)};
  } catch (const Verdict& verdict) {
    return verdict;
  }
}

bool stays_in_bounds(const Plan& plan, const std::vector<Tensor>& inputs) {
  try {
    ByteMachine(plan, true).run(inputs);
    return true;
  } catch (const Verdict&) {
    return false;
  }
}

}  // namespace insitu::testing
