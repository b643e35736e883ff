#include <algorithm>
#include <array>

#include "partition/groups.h"
#include "schedule/threads.h"
#include "transform/expressions.h"

namespace insitu {
namespace {

/// A kernel's stages. The search for its tiles slows with each, so only the peak gets more.
constexpr size_t kMostStages = 14;
/// A value that was made to be a stage often pays as one only with the next join.
constexpr double kCreditForFirstJoin = 1.15;
/// In cycles for each byte of memory that sets the size of the arena.
constexpr double kLowestPrice = 0.25;
constexpr double kHighestPrice = 0.5;

bool reduces(const Kernel& kernel) {
  bool found = false;
  for_each_body(kernel, [&](const Scalar& body) {
    found = found || contains(usual_path(body), ScalarOp::Reduce);
  });
  return found;
}

/// Whether its last two dimensions are both symbolic.
bool is_quadratic(const TensorType& type) {
  return type.rank() >= 2 && !type.shape.back().is_constant() &&
         !type.shape[type.rank() - 2].is_constant();
}

class SpeedJoiner {
 public:
  explicit SpeedJoiner(Groups& groups)
      : groups_(groups), editor_(groups.editor), target_(groups.target) {}

  void run() {
    for (const auto& [value, node] : groups_.producers()) {
      if (!is_made_for_reader(*node)) largest_ = std::max(largest_, groups_.bytes_of(value));
    }
    join_tests();
    for (const auto& [value, node] : groups_.producers()) enqueue(value);
    while (!pending_.empty()) {
      forecast_next_joins();
      ValueId value = std::get<ValueId>(pending_.extract(pending_.begin()).value());
      foreseen_.erase(value);
      std::optional<Node> joined = try_join(value);
      if (joined && pays(value, *joined)) commit(value, std::move(*joined));
    }
  }

 private:
  /// The test of a fallback reads the same data as the fallback does. Apart, the two would keep
  /// that data from becoming a stage.
  void join_tests() {
    for (Node& node : groups_.block.nodes) {
      const Piece* piece = plain_piece(node);
      if (piece == nullptr || !piece->body->is_fallback || !reads_operand(piece->body->args[0]))
        continue;
      const ValueId test = value_read(piece->body->args[0]);
      if (std::optional<Node> joined = groups_.try_join(test, kMostStages))
        commit(test, std::move(*joined));
    }
  }

  /// A join changes what the reader's other joins would give, so they are tried again.
  void commit(ValueId value, Node joined) {
    const Node& reader = groups_.reader_of(value);
    groups_.commit(value, std::move(joined));
    for (ValueId operand : reader.operands) enqueue(operand);
    enqueue(reader.results[0]);
  }

  bool is_statistic(const Node& node) const {
    const Scalar& body = node.kernel()->pieces[0].body;
    return contains(body, ScalarOp::Reduce) && !node.operands.empty() &&
           body->op != ScalarOp::Guard && !sums_products(body) &&
           groups_.bytes_of(node.results[0]) <= groups_.bytes_of(node.operands[0]) / 8;
  }

  /// Padding, packed operands and statistics go first: they belong with their reader, and the
  /// last stand between a large tensor and its being read by one node only.
  void enqueue(ValueId value) {
    if (!groups_.producers().contains(value)) return;
    const Node& node = groups_.producer_of(value);
    const int64_t bytes = groups_.bytes_of(value);
    bool first = is_statistic(node) || is_made_for_reader(node);
    // What fits the nearest cache is not worth the search for tiles.
    bool is_small = editor_.type(value).byte_count().is_constant() && bytes <= target_.l1_bytes;
    if (first || !is_small) pending_.emplace(!first, -bytes, value);
  }

  std::optional<Node> try_join(ValueId value) const {
    std::optional<Node> joined = groups_.try_join(value, kMostStages);
    if (joined && !reduces(*joined->kernel()) && groups_.bytes_of(value) <= target_.l2_bytes &&
        !is_made_for_reader(groups_.producer_of(value)))
      return std::nullopt;
    return joined;
  }

  /// Makes the forecasts for those of the next joins that no earlier one can change, on every core.
  void forecast_next_joins() {
    constexpr int kLookAhead = 48;
    if (foreseen_.contains(std::get<ValueId>(*pending_.begin()))) return;
    std::vector<Node> nodes;
    std::set<const Node*> involved;
    auto next = pending_.begin();
    for (int seen = 0; seen < kLookAhead && next != pending_.end(); ++seen, ++next) {
      ValueId value = std::get<ValueId>(*next);
      if (!groups_.is_edge(value)) continue;
      std::array pair = {&groups_.producer_of(value), &groups_.reader_of(value)};
      bool is_settled = !involved.contains(pair[0]) && !involved.contains(pair[1]);
      involved.insert(pair.begin(), pair.end());
      if (!is_settled || !foreseen_.insert(value).second) continue;
      std::optional<Node> joined = try_join(value);
      if (!joined) continue;
      nodes.push_back(std::move(*joined));
      for (const Node* node : pair) {
        if (!groups_.has_forecast(*node)) nodes.push_back(*node);
      }
    }
    groups_.forecaster.of_all(nodes);
  }

  bool pays(ValueId value, const Node& joined) {
    const Node& producer = groups_.producer_of(value);
    const Node& reader = groups_.reader_of(value);
    const Forecast& forecast = groups_.forecaster.of(joined);
    double apart = groups_.cycles_apart(value) + cost_of_keeping(value);
    // Scores grow with the square of a symbolic length, however small they typically are.
    if (forecast.runs_softmax && is_quadratic(editor_.type(value))) return true;
    // They can become a stage only once their maximum and their total have.
    if (is_statistic(producer) && is_quadratic(editor_.type(producer.operands[0])) &&
        editor_.users(producer.operands[0]) == 2 &&
        std::ranges::count(reader.operands, producer.operands[0]) > 0)
      return true;
    if (gives_up_overwrite(reader, joined, forecast)) return false;
    if (producer.purpose == Node::Purpose::Stage && groups_.bytes_of(value) > 2 * target_.l2_bytes)
      apart *= kCreditForFirstJoin;
    // A join holds the operands of one with the result of the other, which may need more than
    // either. Up to a few times the cache, that is left to the steps for the peak.
    double most = std::max({footprint(producer, groups_.forecast_of(producer)),
                            footprint(reader, groups_.forecast_of(reader)),
                            3 * static_cast<double>(target_.l2_bytes)});
    double more = is_sibling_slice(value) ? 0 : std::max(footprint(joined, forecast) - most, 0.0);
    return forecast.cycles + kLowestPrice * more <= apart;
  }

  /// Whether the reader could write over one of the largest values, as over a residual, and the
  /// join would make it read that value where other tiles write. No later step could undo that.
  bool gives_up_overwrite(const Node& reader, const Node& joined, const Forecast& forecast) {
    return std::ranges::any_of(groups_.forecast_of(reader).overwritable, [&](size_t position) {
      const ValueId operand = reader.operands[position];
      const auto kept = std::ranges::find(joined.operands, operand);
      return kept != joined.operands.end() && groups_.producers().contains(operand) &&
             sets_arena(operand) && groups_.bytes_of(operand) > largest_ / 2 &&
             std::ranges::count(forecast.overwritable, kept - joined.operands.begin()) == 0;
    });
  }

  double footprint(const Node& node, const Forecast& forecast) const {
    double bytes = forecast.scratch_bytes;
    for (const ValueIds* values : {&node.operands, &node.results}) {
      for (ValueId value : *values) {
        if (!editor_.is_constant(value)) bytes += static_cast<double>(groups_.bytes_of(value));
      }
    }
    return bytes;
  }

  /// Whether it is a part of a tensor that its reader needs other parts of, as attention's keys are
  /// of one projection. The first such join holds more, and only all of them together hold less.
  bool is_sibling_slice(ValueId value) const {
    const Node& producer = groups_.producer_of(value);
    if (producer.operands.size() != 1 || reduces(*producer.kernel())) return false;
    const ValueId whole = producer.operands[0];
    auto is_sibling = [&](ValueId other) {
      return other == whole || (other != value && groups_.producers().contains(other) &&
                                groups_.producer_of(other).operands == producer.operands);
    };
    return groups_.bytes_of(value) < groups_.bytes_of(whole) &&
           std::ranges::any_of(groups_.reader_of(value).operands, is_sibling);
  }

  bool sets_arena(ValueId value) const {
    const int64_t bytes = groups_.bytes_of(value);
    return static_cast<double>(bytes) > machine::memory_unit(target_) && bytes > largest_ / 4;
  }

  /// What it costs to hold a value whole, beyond the traffic that the tilings count: a launch,
  /// and a price on the memory of those that are large enough to set the size of the arena.
  double cost_of_keeping(ValueId value) const {
    auto bytes = static_cast<double>(groups_.bytes_of(value));
    double price =
        std::clamp(bytes / machine::memory_unit(target_) / 16, kLowestPrice, kHighestPrice);
    return cycles_on_any_machine({target_.costs.launch_cycles}, target_) +
           (sets_arena(value) ? price * bytes : 0);
  }

  Groups& groups_;
  Editor& editor_;
  const Target& target_;
  std::set<std::tuple<bool, int64_t, ValueId>> pending_;
  std::set<ValueId> foreseen_;  ///< Those of them whose joins have been forecast.
  int64_t largest_ = 0;
};

}  // namespace

void join_for_speed(Groups& groups) { SpeedJoiner(groups).run(); }

}  // namespace insitu
