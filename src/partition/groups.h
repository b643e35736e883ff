#pragma once

#include <map>
#include <optional>
#include <set>

#include "partition/forecast.h"
#include "transform/optimize.h"

namespace insitu {

/// The kernels of one block, and the values between them by which two could be joined. To *join* by
/// a value is to make its producer into stages of its only reader.
class Groups {
 public:
  Groups(Editor& editor, Block& block, Forecaster& forecaster, const Target& target);

  Editor& editor;
  Block& block;
  Forecaster& forecaster;
  const Target& target;

  /// Call it after adding nodes to the block.
  void find_edges();
  /// The values that a plain kernel makes, and that nothing needs whole.
  const std::map<ValueId, Node*>& producers() const { return producers_; }
  /// Whether the value is one of those, and a single plain kernel reads it.
  bool is_edge(ValueId value) const;
  Node& producer_of(ValueId value) const { return *producers_.at(value); }
  Node& reader_of(ValueId value) const { return **readers_.at(value).begin(); }
  int64_t bytes_of(ValueId value) const;

  /// What a join would make of the value's reader, if it is allowed and has so few stages.
  std::optional<Node> try_join(ValueId value, size_t most_stages) const;
  void commit(ValueId value, Node joined);

  /// The forecast of a node of the block. Whoever changes the node's kernel must change it too.
  Forecast& forecast_of(const Node& node);
  bool has_forecast(const Node& node) const { return forecasts_.contains(node.results[0]); }
  /// Drops the forecasts of an edge's two ends, and the edge itself.
  void forget(ValueId value);
  double cycles_apart(ValueId value);
  /// Of the nodes that have a forecast.
  double total_cycles() const;

 private:
  bool is_bound_by_weights(const Node& node) const;

  std::map<ValueId, Forecast> forecasts_;
  std::map<ValueId, Node*> producers_;
  std::map<ValueId, std::set<Node*>> readers_;
};

/// Padding, a packed operand or a step of a transform, which exists only to serve its reader.
bool is_made_for_reader(const Node& node);

/// Joins in pairs wherever that is faster, the largest intermediate first, so that the cuts that
/// remain fall where tensors are small.
void join_for_speed(Groups& groups);
/// Recomputes, joins, splits and shrinks at the peak of memory, while each change costs a much
/// smaller share of the time than it saves of the memory. `weight` scales what a saving may cost.
void lower_peak(Groups& groups, double weight);

}  // namespace insitu
