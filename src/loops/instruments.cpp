#include "loops/instruments.h"

namespace insitu::loops {

Instruments::Instruments(const Plan& plan, const LowerOptions& options, Frame& frame,
                         StorageMap& storage)
    : plan_(plan),
      options_(options),
      frame_(frame),
      writer_(frame.writer()),
      storage_(storage),
      value_counts_(plan.storages.size()) {
  for (const Region& region : plan.regions) {
    if (region.storage.valid()) ++value_counts_[region.storage];
  }
}

bool Instruments::watches(ValueId value) const {
  constexpr int64_t kLargestWatchedConstant = 1 << 20;
  StorageId id = plan_.regions[value].storage;
  if (!options_.sanitize || !id.valid()) return false;
  // Only a view of a constant can be wrong, and shadows of large weights would not fit.
  const Storage& storage = plan_.storages[id];
  return storage.kind != Storage::Kind::Constant ||
         (value_counts_[id] > 1 && provably_at_most(storage.bytes, kLargestWatchedConstant));
}

void Instruments::each_index(const Indices& shape, const std::function<void(const Indices&)>& body,
                             Indices outer) {
  if (outer.size() == shape.size()) {
    body(outer);
    return;
  }
  const Index& extent = shape[outer.size()];
  outer.emplace_back();
  frame_.loop(extent, extent, [&](const Index& i) {
    outer.back() = i;
    each_index(shape, body, outer);
  });
}

void Instruments::define(ValueId value) {
  if (!watches(value)) return;
  frame_.tell_sanitizer(
      offsetof(abi::Sanitizer, define),
      {writer_.integer(value.number), frame_.value(plan_.graph.type(value).byte_count())});
}

void Instruments::adopt(ValueId value) {
  define(value);
  report_all(offsetof(abi::Sanitizer, adopt), value);
}

void Instruments::store_all(ValueId value) {
  define(value);
  report_all(offsetof(abi::Sanitizer, store), value);
}

void Instruments::load_all(ValueId value) { report_all(offsetof(abi::Sanitizer, load), value); }

void Instruments::use_scratch(StorageId scratch) {
  if (!options_.sanitize) return;
  Register no_value = writer_.integer(-1);
  Register bytes = frame_.value(plan_.storages[scratch].bytes);
  frame_.tell_sanitizer(offsetof(abi::Sanitizer, define), {no_value, bytes});
  frame_.tell_sanitizer(offsetof(abi::Sanitizer, store),
                        {no_value, writer_.integer(0), storage_.address(scratch), bytes});
}

void Instruments::report_all(size_t hook, ValueId value) {
  if (!watches(value)) return;
  const TensorType& type = plan_.graph.type(value);
  Indices strides = plan_.regions[value].strides;
  Indices outer = type.shape;
  Index run = size_of(type.dtype);
  while (!outer.empty() && (strides.back() == run || outer.back() == 1)) {
    run = run * outer.back();
    outer.pop_back();
    strides.pop_back();
  }
  each_index(outer, [&](const Indices& index) {
    frame_.tell_sanitizer(
        hook, {writer_.integer(value.number), frame_.value(linearize(index, outer) * run),
               frame_.address(storage_.address(value), dot(index, strides)), frame_.value(run)});
  });
}

void Instruments::rename(const ValueIds& values, const ValueIds& sources) {
  for (size_t i = 0; i < values.size(); ++i) {
    if (!watches(values[i]) || values[i] == sources[i]) continue;
    define(values[i]);
    Register zero = writer_.integer(0);
    frame_.tell_sanitizer(
        offsetof(abi::Sanitizer, forward),
        {writer_.integer(values[i].number), zero, writer_.integer(sources[i].number), zero,
         frame_.value(plan_.graph.type(values[i]).byte_count())});
  }
}

void Instruments::forward(const Node& node, const Piece& piece) {
  if (!watches(node.results[0])) return;
  Scalar copied = piece.body;
  while (!copied->is_load() && !copied->args.empty()) copied = copied->args[0];
  if (!copied->is_load()) return;  // A piece with no points.
  ValueId source = node.operands[copied->source.number];
  const TensorType& from = plan_.graph.type(source);
  const TensorType& to = node.kernel()->result;
  Index read = copied->op == ScalarOp::LoadBytes
                   ? copied->indices[0]
                   : linearize(copied->indices, from.shape) * size_of(from.dtype);
  Index written = linearize(piece.write, to.shape) * size_of(to.dtype);
  each_index(extents_of(piece.axes), [&](const Indices& index) {
    frame_.tell_sanitizer(
        offsetof(abi::Sanitizer, forward),
        {writer_.integer(node.results[0].number),
         frame_.value(substitute(written, piece.axes, index)), writer_.integer(source.number),
         frame_.value(substitute(read, piece.axes, index)), writer_.integer(size_of(to.dtype))});
  });
}

void Instruments::show(ValueId value) {
  if (!options_.trace || !plan_.regions[value].storage.valid()) return;
  Indices layout = plan_.graph.type(value).shape;
  const Indices& strides = plan_.regions[value].strides;
  layout.insert(layout.end(), strides.begin(), strides.end());
  Register words = writer_.slot(8 * std::ssize(layout) + 8);
  for (size_t i = 0; i < layout.size(); ++i)
    writer_.store(frame_.value(layout[i]), frame_.word(words, i));
  writer_.effect(Op::Call, kInteger,
                 {frame_.read_field(kPointer, offsetof(abi::Context, observe)), frame_.context(),
                  writer_.integer(value.number), storage_.address(value), words});
}

}  // namespace insitu::loops
