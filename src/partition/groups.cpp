#include "partition/groups.h"

#include <algorithm>

#include "schedule/windows.h"
#include "transform/expressions.h"

namespace insitu {
namespace {

bool reads_value(const Scalar& body, ValueId value) {
  std::vector<Read> reads = reads_in(body);
  return std::any_of(reads.begin(), reads.end(),
                     [&](const Read& read) { return value_read(read.load) == value; });
}

/// The tests of fallbacks do not count, since they follow the windows of other stages.
size_t count_stages(const Kernel& kernel) {
  size_t count = kernel.locals.size();
  for_each_body(kernel, [&](const Scalar& body) {
    if (body->is_fallback && body->args[0]->source.kind == Source::Kind::Local) --count;
  });
  return count;
}

/// Whether an index of the value is divided by a symbolic size, as where an image is read as a list
/// of pixels. However few pixels a tile has, its window would then be whole rows of any length.
bool is_read_across_rows(const Kernel& reader, ValueId value) {
  auto divides_by_size = [](const Term& term) {
    return std::ranges::any_of(term.atoms, [](const Atom& atom) {
      return atom->kind == AtomKind::FloorDiv && atom->uses_axes && !atom->right.is_constant();
    });
  };
  bool found = false;
  for_each_body(reader, [&](const Scalar& body) {
    visit(body, [&](const Scalar& load) {
      if (!reads_operand(load) || value_read(load) != value) return;
      for (const Index& index : load->indices)
        found = found || std::ranges::any_of(index.terms(), divides_by_size);
    });
  });
  return found;
}

/// Whether the value is read only by one stage, which pads it.
bool is_only_padded(const Kernel& reader, ValueId value) {
  auto reads = [&](const Stage& stage) { return reads_value(stage.body, value); };
  if (std::count_if(reader.locals.begin(), reader.locals.end(), reads) != 1 ||
      reads_value(reader.pieces[0].body, value)) {
    return false;
  }
  const Stage& stage = *std::find_if(reader.locals.begin(), reader.locals.end(), reads);
  Scalar inside = find_interior(stage) ? stage.body->args[1] : Scalar();
  if (!inside || inside->op != ScalarOp::Load || inside->indices.size() != stage.axes.size())
    return false;
  for (size_t d = 0; d < stage.axes.size(); ++d) {
    if (stage.axes[d].extent() != 1 && (inside->indices[d] - stage.axes[d]).uses_axes())
      return false;
  }
  return true;
}

std::vector<size_t> stages_read_by(const Scalar& body) {
  std::set<size_t> read;
  visit(body, [&](const Scalar& each) {
    if (each->is_load() && each->source.kind == Source::Kind::Local)
      read.insert(each->source.number);
  });
  return {read.begin(), read.end()};
}

/// Orders the stages depth first, and of those that one reads, the longest chain first. A copy then
/// comes just before its reader, and until then its scratch is free for others.
void order_stages(Kernel& kernel) {
  std::vector<std::vector<size_t>> reads;
  std::vector<size_t> heights;
  for (const Stage& stage : kernel.locals) {
    size_t height = 0;
    for (size_t read : reads.emplace_back(stages_read_by(stage.body)))
      height = std::max(height, heights[read] + 1);
    heights.push_back(height);
  }
  std::vector<Stage> ordered;
  std::map<size_t, size_t> places;
  const std::function<void(std::vector<size_t>)> place = [&](std::vector<size_t> stages) {
    std::ranges::stable_sort(stages, std::greater<>(),
                             [&](size_t stage) { return heights[stage]; });
    for (size_t stage : stages) {
      if (places.contains(stage)) continue;
      place(reads[stage]);
      places[stage] = ordered.size();
      ordered.push_back(kernel.locals[stage]);
    }
  };
  place(stages_read_by(kernel.pieces[0].body));
  kernel.locals = std::move(ordered);
  rewrite_bodies(kernel, [&](const Scalar& each) {
    const bool is_stage = each->is_load() && each->source.kind == Source::Kind::Local;
    return is_stage ? with_source(each, Source::local(places.at(each->source.number))) : each;
  });
}

/// `reader`, with the stages of `producer` and then its result as further stages.
Kernel with_stages(Kernel reader, ValueId value, const Kernel& producer) {
  const Piece& last = producer.pieces[0];
  // Padding computes its inside directly, which saves a pass over the tile.
  bool inlined = last.body->op != ScalarOp::Guard && !contains(last.body, ScalarOp::Equal) &&
                 is_only_padded(reader, value);
  std::vector<Stage> stages = producer.locals;
  if (!inlined) stages.push_back({last.axes, last.body});
  rewrite_bodies(reader, [&](const Scalar& each) {
    if (each->is_load() && each->source.kind == Source::Kind::Local) {
      return with_source(each, Source::local(each->source.number + stages.size()));
    }
    bool staged = !inlined && reads_operand(each) && value_read(each) == value;
    return staged ? with_source(each, Source::local(stages.size() - 1)) : each;
  });
  if (inlined) inline_value(reader, value, last);
  reader.locals.insert(reader.locals.begin(), stages.begin(), stages.end());
  order_stages(reader);
  reader.scratch_budget.reset();
  return reader;
}

}  // namespace

bool is_made_for_reader(const Node& node) {
  const Scalar& body = node.kernel()->pieces[0].body;
  return node.is_kept() || (body->op == ScalarOp::Guard && !body->is_fallback);
}

Groups::Groups(Editor& editor, Block& block, Forecaster& forecaster, const Target& target)
    : editor(editor), block(block), forecaster(forecaster), target(target) {
  find_edges();
}

void Groups::find_edges() {
  readers_.clear();
  for (Node& node : block.nodes) {
    if (node.kernel() == nullptr || !node.kernel()->is_plain()) continue;
    for (ValueId operand : node.operands) readers_[operand].insert(&node);
    if (!editor.is_pinned(node.results[0])) producers_[node.results[0]] = &node;
  }
}

bool Groups::is_edge(ValueId value) const {
  return producers_.contains(value) && editor.users(value) == 1 && readers_.contains(value) &&
         readers_.at(value).size() == 1;
}

int64_t Groups::bytes_of(ValueId value) const {
  return editor.typical(editor.type(value).byte_count());
}

/// Such a kernel must stay free to be cut by columns, each thread reading only its own weights,
/// since its symbolic count of rows may turn out small.
bool Groups::is_bound_by_weights(const Node& node) const {
  ValueId value = node.results[0];
  if (editor.type(value).byte_count().is_constant() ||
      !sums_products(usual_path(node.kernel()->pieces[0].body)))
    return false;
  return std::ranges::any_of(node.operands, [&](ValueId operand) {
    return editor.is_constant(operand) &&
           bytes_of(operand) > std::max(bytes_of(value), target.l2_bytes / 2);
  });
}

std::optional<Node> Groups::try_join(ValueId value, size_t most_stages) const {
  if (!is_edge(value)) return std::nullopt;
  const Node& producer = producer_of(value);
  const Node& reader = reader_of(value);
  if (count_stages(*producer.kernel()) + count_stages(*reader.kernel()) >= most_stages ||
      is_read_across_rows(*reader.kernel(), value) || is_bound_by_weights(producer) ||
      (is_bound_by_weights(reader) && !is_made_for_reader(producer))) {
    return std::nullopt;
  }
  Node joined = reader;
  joined.op = with_stages(*reader.kernel(), value, *producer.kernel());
  std::erase(joined.operands, value);
  for (ValueId operand : producer.operands) {
    if (std::ranges::count(joined.operands, operand) == 0) joined.operands.push_back(operand);
  }
  return joined;
}

void Groups::commit(ValueId value, Node joined) {
  Node& producer = producer_of(value);
  Node& reader = reader_of(value);
  for_each_body(*producer.kernel(), [&](const Scalar& body) {
    if (contains(body, ScalarOp::Lookup))
      std::tie(reader.label, reader.place) = std::tie(producer.label, producer.place);
  });
  for (ValueId operand : producer.operands) {
    readers_[operand].erase(&producer);
    readers_[operand].insert(&reader);
  }
  forget(value);
  reader.op = std::move(joined.op);
  reader.add_sources_of(producer);
  editor.update_operands(reader);
  editor.retire(producer);
}

Forecast& Groups::forecast_of(const Node& node) {
  auto [entry, fresh] = forecasts_.try_emplace(node.results[0]);
  if (fresh) entry->second = forecaster.of(node);
  return entry->second;
}

void Groups::forget(ValueId value) {
  forecasts_.erase(value);
  forecasts_.erase(reader_of(value).results[0]);
  producers_.erase(value);
}

double Groups::cycles_apart(ValueId value) {
  return forecast_of(producer_of(value)).cycles + forecast_of(reader_of(value)).cycles;
}

double Groups::total_cycles() const {
  double total = 0;
  for (const auto& [value, forecast] : forecasts_) total += forecast.cycles;
  return total;
}

}  // namespace insitu
