#pragma once

#include <algorithm>
#include <map>
#include <vector>

#include "schedule/nest.h"
#include "schedule/windows.h"

namespace insitu {

using Counts = std::vector<int64_t>;

inline bool among(const std::vector<size_t>& list, size_t axis) {
  return std::ranges::count(list, axis) > 0;
}

struct CutCost {
  double cycles = 0;
  double price = 0;  ///< The cycles, with penalties for missing the kernel's budget of scratch.
  double scratch_bytes = 0;
  int64_t waves = 1;
};

/// Costs the ways to cut one piece into tiles, at the typical sizes. A tile's extents are counted
/// in granules, which are the least steps in which each axis may be cut.
class CutModel {
 public:
  static constexpr int64_t kWidestGranule = 64;

  CutModel(const Kernel& kernel, const Piece& piece, const Target& target,
           const Estimator& estimate, const Chunking* chunking);

  const NestModel& leaf() const { return model_; }
  const Counts& extents() const { return extents_; }
  bool is_fixed() const { return is_fixed_; }

  /// What follows needs this first. A piece that is too small to be cut is spared it.
  void find_granules();
  const Counts& granules() const { return granules_; }
  /// Whether each tile must take all of the axis.
  bool is_spanned(size_t axis) const { return spanned_[axis]; }
  /// `order` lists the axes, the slowest first.
  CutCost cost(const Counts& tile, const std::vector<size_t>& order);
  /// The operands whose first long dimension is read along the piece's own.
  std::vector<size_t> followed_operands() const;

 private:
  /// An operand's or a stage's window, in terms of symbolic tile extents.
  struct Footprint {
    Need need;
    Counts shape;
    std::vector<std::vector<size_t>>
        movers;  ///< For each dimension, the piece's axes that move it.
    int64_t element_bytes = 0;
    double total_bytes = 0;
    const NestModel* model = nullptr;  ///< Of a stage.
    double chunks = 1;                 ///< How many windows each tile has.
  };

  /// One way to cut the piece, at the typical sizes.
  struct Cut {
    const Counts& tile;  ///< In granules.
    const std::vector<size_t>& order;
    Counts counts;
    std::vector<double> filled;  ///< The last tile of an axis may be partial.
    double tiles = 1;
    double threads = 1;
    size_t slowest = 0;  ///< Among the axes with several tiles.
    size_t fastest = 0;
  };

  struct Usage {
    double bytes = 0;
    double visits = 1;   ///< How often the window changes.
    double cycles = 0;   ///< Over all visits.
    double fetched = 0;  ///< The bytes that each thread touches at all, summed.
    double start = 0;    ///< See DividedWork::start_cycles.
  };

  Counts estimates(const Indices& sizes) const;
  NestModel model_of(const Piece& piece, const Indices& shape) const;
  bool widen_granule(const Index& origin);
  Needs needs_along(const Index& counter) const;
  const std::vector<Footprint>& footprints(size_t fastest);
  double chunks() const;
  int64_t value_of(const Index& size, const Counts& tile) const;
  Usage usage_of(const Footprint& footprint, const Cut& cut);
  int64_t count_waves(const Cut& cut) const;

  const Kernel& kernel_;
  const Piece& piece_;
  const Chunking* chunking_;
  const Target& target_;
  const Estimator& estimate_;
  NestModel model_;
  Counts extents_;
  bool is_fixed_;
  Counts granules_;
  std::vector<bool> spanned_;
  Indices counters_;
  Indices unknowns_;  ///< For each axis, a size that stands for the granules in a tile.
  std::map<Source, NestModel> stage_models_;
  std::map<size_t, std::vector<Footprint>> footprints_;
  mutable std::map<std::string, int64_t> typical_sizes_;
  // Costing a cut would otherwise spend most of its time on allocating these.
  Counts window_extents_;
  std::vector<uint8_t> moved_axes_;
};

}  // namespace insitu
