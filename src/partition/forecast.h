#pragma once

#include <span>
#include <unordered_map>

#include "graph/size_facts.h"
#include "target/target.h"
#include "transform/editor.h"

namespace insitu {

/// What the scheduler and the planner would make of a kernel, at the typical sizes.
struct Forecast {
  double cycles = 0;
  double scratch_bytes = 0;          ///< Of all threads.
  int64_t waves = 1;                 ///< As in Tiling.
  std::vector<size_t> followed;      ///< Likewise.
  std::vector<size_t> overwritable;  ///< The operands that the result could be written over.
  bool runs_softmax = false;
};

/// Makes each kernel's forecast once, however many nodes have that kernel.
class Forecaster {
 public:
  Forecaster(Editor& editor, const Target& target)
      : editor_(editor), target_(target), facts_(editor.graph()) {}

  /// Makes those that are not yet known, on every core.
  std::vector<const Forecast*> of_all(std::span<const Node> nodes);
  const Forecast& of(const Node& node) { return *of_all({&node, 1})[0]; }

 private:
  /// The node's loads are numbered by position, as in a finished graph.
  Forecast make(const Node& closed) const;

  Editor& editor_;
  const Target& target_;
  const SizeFacts facts_;
  std::unordered_map<Identity, Forecast> known_;
};

}  // namespace insitu
