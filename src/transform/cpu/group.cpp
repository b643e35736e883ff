#include <algorithm>
#include <array>
#include <map>
#include <set>
#include <span>
#include <unordered_map>

#include "schedule/tiling.h"
#include "schedule/windows.h"
#include "support/parallel.h"
#include "transform/cpu/live_bytes.h"
#include "transform/cpu/recompute.h"
#include "transform/cpu/split_channels.h"
#include "transform/expressions.h"
#include "transform/passes.h"

namespace insitu::passes {
namespace {

/// A kernel's stages. The search for its tiles slows with each, so only the peak gets more.
constexpr size_t kMostStages = 14;
constexpr size_t kMostStagesAtPeak = 24;
/// Computing a value again must save this share of the peak.
constexpr double kLeastSavingToRecompute = 0.1;
/// A join for memory saves at least this share of the peak, and may cost this share of that in
/// time.
constexpr double kLeastSaving = 0.03;
constexpr double kTimeForMemory = 0.5;
/// The same for smaller tiles, which are for memory alone.
constexpr double kTimeForScratch = 0.6;
/// A value that was made to be a stage often pays as one only with the next join.
constexpr double kCreditForFirstJoin = 1.15;
/// The share of the estimated peak from which a step may turn out to be the real one.
constexpr double kNearPeak = 0.75;
constexpr int kMostMemoryRounds = 48;
/// Working memory that is not worth any time, in memory units.
constexpr double kNegligibleUnits = 2;
/// In cycles for each byte of memory that sets the size of the arena.
constexpr double kLowestPrice = 0.25;
constexpr double kHighestPrice = 0.5;

bool reads_value(const Scalar& body, ValueId value) {
  std::vector<Read> reads = reads_in(body);
  return std::any_of(reads.begin(), reads.end(),
                     [&](const Read& read) { return value_read(read.load) == value; });
}

/// Padding, a packed operand or a step of a transform, which exists only to serve its reader.
bool is_made_for_reader(const Node& node) {
  const Scalar& body = node.kernel()->pieces[0].body;
  return node.is_kept() || (body->op == ScalarOp::Guard && !body->is_fallback);
}

bool reduces(const Kernel& kernel) {
  bool found = false;
  for_each_body(kernel, [&](const Scalar& body) {
    found = found || contains(usual_path(body), ScalarOp::Reduce);
  });
  return found;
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

/// Whether its last two dimensions are both symbolic.
bool is_quadratic(const TensorType& type) {
  return type.rank() >= 2 && !type.shape.back().is_constant() &&
         !type.shape[type.rank() - 2].is_constant();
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

/// `reader`, with the stages of `producer` and then its result before its own stages.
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
  reader.scratch_budget.reset();
  return reader;
}

/// Joins the nodes of one block in pairs, the largest intermediate first, so that the cuts that
/// remain fall where tensors are small.
class Grouper {
 public:
  struct Cost : LiveBytes::Tiles {
    double cycles = 0;
    bool runs_softmax = false;
  };
  using CostCache = std::unordered_map<Identity, Cost>;

  Grouper(Editor& editor, const OptimizeOptions& options, CostCache& cache)
      : editor_(editor), options_(options), target_(options.target), cache_(cache) {}

  void run(Block& block) {
    for (Node& node : block.nodes) {
      for (Block* inner : node.blocks()) Grouper(editor_, options_, cache_).run(*inner);
    }
    find_edges(block);
    join_tests(block);
    for (const auto& [value, node] : producers_) enqueue(value);
    join_for_speed();
    for (int round = 0; round < kMostMemoryRounds * std::min(options_.memory_weight, 4.0);
         ++round) {
      LiveBytes live = live_bytes(block);
      if (live.peak() * options_.memory_weight < kNegligibleUnits * machine::memory_unit(target_))
        break;
      if (recompute_for_memory(block, live) || join_for_memory(block, live) ||
          split_for_memory(block, live) || shrink_scratch(block, live))
        continue;
      shrink_near_peak(block, live);
      break;
    }
  }

 private:
  void find_edges(Block& block) {
    readers_.clear();
    for (Node& node : block.nodes) {
      if (node.kernel() == nullptr || !node.kernel()->is_plain()) continue;
      for (ValueId operand : node.operands) readers_[operand].insert(&node);
      if (editor_.is_pinned(node.results[0])) continue;
      producers_[node.results[0]] = &node;
      if (!is_made_for_reader(node)) largest_ = std::max(largest_, bytes_of(node.results[0]));
    }
  }

  /// The test of a fallback reads the same data as the fallback does. Apart, the two would keep
  /// that data from becoming a stage.
  void join_tests(Block& block) {
    for (Node& node : block.nodes) {
      const Piece* piece = plain_piece(node);
      if (piece == nullptr || !piece->body->is_fallback || !reads_operand(piece->body->args[0]))
        continue;
      const ValueId test = value_read(piece->body->args[0]);
      if (std::optional<Node> joined = try_join(test, kMostStages))
        commit(test, std::move(*joined));
    }
  }

  int64_t bytes_of(ValueId value) const {
    return editor_.typical(editor_.type(value).byte_count());
  }

  /// Padding, packed operands and statistics go first: they belong with their reader, and the
  /// last stand between a large tensor and its being read by one node only.
  void enqueue(ValueId value) {
    auto found = producers_.find(value);
    if (found == producers_.end()) return;
    const Node& node = *found->second;
    const Piece& piece = node.kernel()->pieces[0];
    bool is_statistic = contains(piece.body, ScalarOp::Reduce) && !node.operands.empty() &&
                        piece.body->op != ScalarOp::Guard && !sums_products(piece.body) &&
                        bytes_of(value) <= bytes_of(node.operands[0]) / 8;
    bool first = is_statistic || is_made_for_reader(node);
    // What fits the nearest cache is not worth the search for tiles.
    bool is_small =
        editor_.type(value).byte_count().is_constant() && bytes_of(value) <= target_.l1_bytes;
    if (first || !is_small) pending_.emplace(!first, -bytes_of(value), value);
  }

  /// The value's only reader with the value's producer as stages, if such a join is allowed.
  std::optional<Node> try_join(ValueId value, size_t most_stages) {
    if (!producers_.contains(value) || editor_.users(value) != 1 || readers_[value].size() != 1)
      return std::nullopt;
    const Node& producer = *producers_[value];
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
      if (!readers_[operand].contains(&reader_of(value))) joined.operands.push_back(operand);
    }
    return joined;
  }

  Node& reader_of(ValueId value) { return **readers_[value].begin(); }

  double cycles_apart(ValueId value) {
    return cost_of(*producers_[value]).cycles + cost_of(reader_of(value)).cycles;
  }

  double footprint(const Node& node, const Cost& cost) const {
    double bytes = cost.scratch_bytes;
    for (const ValueIds* values : {&node.operands, &node.results}) {
      for (ValueId value : *values) {
        if (!editor_.is_constant(value)) bytes += static_cast<double>(bytes_of(value));
      }
    }
    return bytes;
  }

  /// Whether it is a part of a tensor that its reader needs other parts of, as attention's keys are
  /// of one projection. The first such join holds more, and only all of them together hold less.
  bool is_sibling_slice(ValueId value) {
    const Node& producer = *producers_[value];
    if (producer.operands.size() != 1 || reduces(*producer.kernel())) return false;
    const ValueId whole = producer.operands[0];
    return bytes_of(value) < bytes_of(whole) &&
           std::ranges::any_of(
               reader_of(value).operands,
               [&](ValueId other) {
                 return other == whole || (other != value && producers_.contains(other) &&
                                           producers_[other]->operands == producer.operands);
               });
  }

  std::optional<Node> try_join_for_speed(ValueId value) {
    std::optional<Node> joined = try_join(value, kMostStages);
    if (joined && !reduces(*joined->kernel()) && bytes_of(value) <= target_.l2_bytes &&
        !is_made_for_reader(*producers_[value]))
      return std::nullopt;
    return joined;
  }

  /// Fills the cache for those of the next joins that no earlier one can change, on every core.
  void forecast_next_joins() {
    constexpr int kLookAhead = 48;
    if (foreseen_.contains(std::get<ValueId>(*pending_.begin()))) return;
    std::vector<Node> nodes;
    std::set<const Node*> involved;
    auto next = pending_.begin();
    for (int seen = 0; seen < kLookAhead && next != pending_.end(); ++seen, ++next) {
      ValueId value = std::get<ValueId>(*next);
      if (!producers_.contains(value) || readers_[value].size() != 1) continue;
      std::array pair = {producers_[value], &reader_of(value)};
      bool is_settled = !involved.contains(pair[0]) && !involved.contains(pair[1]);
      involved.insert(pair.begin(), pair.end());
      if (!is_settled || !foreseen_.insert(value).second) continue;
      std::optional<Node> joined = try_join_for_speed(value);
      if (!joined) continue;
      nodes.push_back(std::move(*joined));
      for (const Node* node : pair) {
        if (!costs_.contains(node->results[0])) nodes.push_back(*node);
      }
    }
    forecast_all(nodes);
  }

  void join_for_speed() {
    while (!pending_.empty()) {
      forecast_next_joins();
      ValueId value = std::get<ValueId>(pending_.extract(pending_.begin()).value());
      foreseen_.erase(value);
      std::optional<Node> joined = try_join_for_speed(value);
      if (!joined) continue;
      double apart = cycles_apart(value) + cost_of_keeping(value);
      if (producers_[value]->purpose == Node::Purpose::Stage &&
          bytes_of(value) > 2 * target_.l2_bytes)
        apart *= kCreditForFirstJoin;
      // A join holds the operands of one with the result of the other, which may need more than
      // either. Up to a few times the cache, that is left to the steps for the peak.
      Cost cost = forecast(*joined);
      double most = std::max({footprint(*producers_[value], cost_of(*producers_[value])),
                              footprint(reader_of(value), cost_of(reader_of(value))),
                              3 * static_cast<double>(target_.l2_bytes)});
      // Scores grow with the square of a symbolic length, however small they typically are.
      bool hides_scores = cost.runs_softmax && is_quadratic(editor_.type(value));
      double more = is_sibling_slice(value) ? 0 : std::max(footprint(*joined, cost) - most, 0.0);
      if (hides_scores || cost.cycles + kLowestPrice * more <= apart)
        commit(value, std::move(*joined));
    }
  }

  LiveBytes live_bytes(const Block& block) {
    return {editor_, block, [&](const Node& node) -> LiveBytes::Tiles {
              return node.kernel()->is_plain() ? cost_of(node) : Cost();
            }};
  }

  /// What a change to memory is worth, less the cycles that it adds, as a share of the block's
  /// time.
  double merit_of(const LiveBytes& before, const LiveBytes& after, double time_for_memory,
                  double added_cycles) const {
    // Where other steps are as high, as in a stack of equal layers, each needs such a change.
    double goal = before.peak() * (1 - kLeastSaving);
    size_t highs = before.steps_above(goal);
    if (after.peak() > before.peak() || after.steps_above(goal) >= highs) return 0;
    double saving = 1 - after.peak_once_repeated(before, goal) / before.peak();
    return saving * time_for_memory * options_.memory_weight -
           added_cycles / total_cycles() * static_cast<double>(highs);
  }

  /// Makes the join at the peak of memory that saves the most, if it costs the whole block a much
  /// smaller share of its time than it saves of its memory. Returns whether there was one.
  bool join_for_memory(Block& block, const LiveBytes& before) {
    std::optional<std::pair<ValueId, Node>> best;
    double best_merit = 0;
    for (ValueId value : before.at_peak()) {
      if (static_cast<double>(bytes_of(value)) < kLeastSaving * before.peak()) continue;
      std::optional<Node> joined = try_join(value, kMostStagesAtPeak);
      if (!joined || (options_.memory_weight <= 1 && is_mostly_weights(*joined, value))) continue;
      Cost cost = forecast(*joined);
      Node retired{.op = Kernel{}};
      auto exchange = [&] {
        std::swap(*producers_[value], retired);
        std::swap(reader_of(value), *joined);
        std::swap(costs_[joined->results[0]], cost);
      };
      exchange();
      LiveBytes after = live_bytes(block);
      exchange();
      double merit = merit_of(before, after, kTimeForMemory, cost.cycles - cycles_apart(value));
      if (merit > best_merit)
        std::tie(best_merit, best) = std::pair(merit, std::pair(value, std::move(*joined)));
    }
    if (best) commit(best->first, std::move(best->second));
    return best.has_value();
  }

  /// Halves a value at the peak by its channels, on the terms of a join.
  bool split_for_memory(Block& block, const LiveBytes& before) {
    return std::ranges::any_of(before.at_peak(), [&](ValueId value) {
      return static_cast<double>(bytes_of(value)) > 2 * kLeastSaving * before.peak() &&
             producers_.contains(value) && editor_.users(value) == 1 &&
             readers_[value].size() == 1 && try_split(block, before, value);
    });
  }

  bool try_split(Block& block, const LiveBytes& before, ValueId value) {
    const auto first = block.nodes.begin() + (producers_[value] - block.nodes.data());
    const auto second = block.nodes.begin() + (&reader_of(value) - block.nodes.data());
    // Only the empty nodes that joins leave may lie between, or the operands would wait longer.
    if (!std::all_of(first + 1, second, [](const Node& node) { return node.results.empty(); }))
      return false;
    std::optional<std::vector<Node>> parts = split_channels(editor_, *first, *second);
    if (!parts) return false;
    double added_cycles = 2 * machine::kLaunchCycles - cycles_apart(value);
    double highest = 0;
    for (const Node& part : *parts) {
      const Cost cost = forecast(part);
      added_cycles += cost.cycles;
      highest = std::max(highest, cost.scratch_bytes);
    }
    highest += before.at(first - block.nodes.begin()) - cost_of(*first).scratch_bytes +
               static_cast<double>(bytes_of(second->results[0])) -
               static_cast<double>(bytes_of(value)) / 2;
    const double goal = before.peak() * (1 - kLeastSaving);
    const auto highs = static_cast<double>(before.steps_above(goal));
    if (highest > goal || added_cycles / total_cycles() * highs >= (1 - highest / before.peak()) *
                                                                       kTimeForMemory *
                                                                       options_.memory_weight)
      return false;

    costs_.erase(value);
    costs_.erase(second->results[0]);
    producers_.erase(value);
    second->op = std::move(parts->back().op);
    parts->pop_back();
    for (Node& part : *parts) {
      part.operands.clear();
      editor_.update_operands(part);
    }
    editor_.update_operands(*second);
    editor_.retire(*first);
    block.nodes.insert(second, parts->begin(), parts->end());
    find_edges(block);
    return true;
  }

  /// Computes a value twice so that it need not wait through the peak, on the terms of a join.
  bool recompute_for_memory(Block& block, const LiveBytes& live) {
    std::optional<Recomputation> best;
    double best_merit = 0;
    for (const Recomputation& each : find_recomputations(editor_, block, live.peak_step())) {
      auto saved = static_cast<double>(each.saved_bytes);
      // The steps at which the value is still held stay as high as they are.
      double rest = live.peak() - saved;
      for (size_t step = 0; step < block.nodes.size(); ++step) {
        if (step <= each.last_early_reader || step >= each.first_late_reader)
          rest = std::max(rest, live.at(step));
      }
      double saving = 1 - rest / live.peak();
      double merit = saving * kTimeForMemory * options_.memory_weight -
                     cost_of(block.nodes[each.producer]).cycles / total_cycles();
      if (saving >= kLeastSavingToRecompute && merit > best_merit)
        std::tie(best_merit, best) = std::pair(merit, each);
    }
    if (!best) return false;
    recompute(editor_, block, *best);
    find_edges(block);
    return true;
  }

  /// Gives the kernel at a step smaller tiles, if `is_worth` the change from its old cost, which it
  /// is asked with the new cost in force. Returns whether it did.
  bool shrink(Node& node, double bytes,
              const std::function<bool(const Cost&, const Cost&)>& is_worth) {
    if (node.kernel() == nullptr || !node.kernel()->is_plain()) return false;
    Cost old_cost = cost_of(node);
    Node tighter = node;
    // With no scratch to spare, a budget still asks for tiles that can run in waves.
    double left = old_cost.scratch_bytes - (bytes < old_cost.scratch_bytes ? bytes : 0);
    tighter.kernel()->scratch_budget = static_cast<int64_t>(left) / target_.threads + 1;
    if (tighter.kernel()->scratch_budget == node.kernel()->scratch_budget) return false;
    Cost& cost = costs_[node.results[0]] = forecast(tighter);
    if (!is_worth(old_cost, cost)) {
      cost = old_cost;
      return false;
    }
    node.op = std::move(tighter.op);
    return true;
  }

  /// Gives the kernel at the peak of memory smaller tiles, on the terms of a join.
  bool shrink_scratch(Block& block, const LiveBytes& before) {
    return shrink(block.nodes[before.peak_step()], kLeastSaving * before.peak(),
                  [&](const Cost& old_cost, const Cost& cost) {
                    return merit_of(before, live_bytes(block), kTimeForScratch,
                                    cost.cycles - old_cost.cycles) > 0;
                  });
  }

  /// The planner often does better than this estimate at its peak, so a step close behind may set
  /// the arena's size.
  void shrink_near_peak(Block& block, const LiveBytes& live) {
    double near = kNearPeak * live.peak();
    double price = kTimeForScratch * options_.memory_weight * total_cycles() / live.peak();
    for (size_t step = 0; step < block.nodes.size(); ++step) {
      Node& node = block.nodes[step];
      if (live.at(step) <= near || node.kernel() == nullptr || !node.kernel()->is_plain()) continue;
      double besides = live.at(step) - cost_of(node).scratch_bytes;
      auto is_worth = [&](const Cost& old_cost, const Cost& cost) {
        // The other steps that are as high each need such a change.
        auto highs = static_cast<double>(live.steps_above(besides + old_cost.scratch_bytes - 1));
        double saved = old_cost.scratch_bytes - cost.scratch_bytes;
        return saved > 0 && (cost.cycles - old_cost.cycles) * highs < saved * price;
      };
      while (besides + cost_of(node).scratch_bytes > near &&
             shrink(node, std::min(kLeastSaving * live.peak(), cost_of(node).scratch_bytes / 2),
                    is_worth)) {
      }
    }
  }

  double total_cycles() const {
    double total = 0;
    for (const auto& [value, cost] : costs_) total += cost.cycles;
    return total;
  }

  void commit(ValueId value, Node joined) {
    Node& producer = *producers_[value];
    Node& reader = reader_of(value);
    for_each_body(*producer.kernel(), [&](const Scalar& body) {
      if (contains(body, ScalarOp::Lookup))
        std::tie(reader.label, reader.place) = std::tie(producer.label, producer.place);
    });
    for (ValueId operand : producer.operands) {
      readers_[operand].erase(&producer);
      readers_[operand].insert(&reader);
    }
    reader.op = std::move(joined.op);
    reader.add_sources_of(producer);
    editor_.update_operands(reader);
    editor_.retire(producer);
    producers_.erase(value);
    costs_.erase(value);
    costs_.erase(reader.results[0]);
    for (ValueId operand : reader.operands) enqueue(operand);
    enqueue(reader.results[0]);
  }

  /// Such a kernel must stay free to be cut by columns, each thread reading only its own weights,
  /// since its symbolic count of rows may turn out small.
  bool is_bound_by_weights(const Node& node) const {
    ValueId value = node.results[0];
    if (editor_.type(value).byte_count().is_constant() ||
        !sums_products(usual_path(node.kernel()->pieces[0].body)))
      return false;
    return std::any_of(node.operands.begin(), node.operands.end(), [&](ValueId operand) {
      return editor_.is_constant(operand) &&
             bytes_of(operand) > std::max(bytes_of(value), target_.l2_bytes / 2);
    });
  }

  /// A join for memory cuts such a kernel by rows, and each tile then fetches all of the weights
  /// from beyond the caches, which costs several times what the forecast says.
  bool is_mostly_weights(const Node& joined, ValueId staged) const {
    int64_t data = std::max({bytes_of(staged), bytes_of(joined.results[0]), target_.l2_bytes});
    return std::ranges::any_of(joined.operands, [&](ValueId operand) {
      return editor_.is_constant(operand) && bytes_of(operand) / 2 > data;
    });
  }

  /// What it costs to hold a value whole, beyond the traffic that the tilings count: a launch,
  /// and a price on the memory of those that are large enough to set the size of the arena.
  double cost_of_keeping(ValueId value) const {
    int64_t bytes = bytes_of(value);
    double units = static_cast<double>(bytes) / machine::memory_unit(target_);
    bool sets_arena = units > 1 && bytes > largest_ / 4;
    double price = std::clamp(units / 16, kLowestPrice, kHighestPrice);
    return machine::kLaunchCycles + (sets_arena ? price * static_cast<double>(bytes) : 0);
  }

  /// Searches for the tiles of those that the cache lacks, and gives each one's entry there.
  std::vector<const Cost*> forecast_all(std::span<const Node> nodes) {
    std::vector<const Cost*> entries;
    std::vector<std::pair<Kernel, Cost*>> unknown;
    for (const Node& node : nodes) {
      Kernel kernel = editor_.closed(node);
      auto [entry, fresh] = cache_.try_emplace(identity_of(kernel));
      if (fresh) unknown.emplace_back(std::move(kernel), &entry->second);
      entries.push_back(&entry->second);
    }
    in_parallel(unknown.size(), 1, [&](size_t i) {
      const Kernel& kernel = unknown[i].first;
      Tiling tiling = choose_tiling(kernel, kernel.pieces[0], target_,
                                    [&](const Index& size) { return editor_.typical(size); });
      *unknown[i].second = {{tiling.scratch_bytes * static_cast<double>(target_.threads),
                             tiling.waves, tiling.followed},
                            tiling.cycles,
                            tiling.chunking && tiling.chunking->maximum};
    });
    return entries;
  }

  Cost forecast(const Node& node) { return *forecast_all({&node, 1})[0]; }

  Cost cost_of(const Node& node) {
    auto [entry, fresh] = costs_.try_emplace(node.results[0]);
    if (fresh) entry->second = forecast(node);
    return entry->second;
  }

  Editor& editor_;
  const OptimizeOptions& options_;
  const Target& target_;
  CostCache& cache_;
  std::map<ValueId, Cost> costs_;
  std::map<ValueId, Node*> producers_;
  std::map<ValueId, std::set<Node*>> readers_;
  std::set<std::tuple<bool, int64_t, ValueId>> pending_;
  std::set<ValueId> foreseen_;  ///< Those of them whose joins have been forecast.
  int64_t largest_ = 0;
};

}  // namespace

void group(Graph& graph, const OptimizeOptions& options) {
  Editor editor(graph);
  Grouper::CostCache cache;
  Grouper(editor, options, cache).run(graph.body);
  editor.finish();
}

}  // namespace insitu::passes
