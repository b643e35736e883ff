#pragma once

#include <map>
#include <vector>

#include "schedule/directions.h"

namespace insitu {

/// Chooses and costs the register tile of one leaf, for any extents of a tile.
class NestModel {
 public:
  NestModel(LeafWork work, const std::vector<bool>& spanned, const Target& target,
            const Estimator& estimate);

  double cycles(const std::vector<int64_t>& extents) const;
  tile::LoopNest schedule(const std::vector<int64_t>& extents) const;
  /// Which axes are rows, columns and so on, with no register tile yet.
  const tile::LoopNest& shape() const { return directions_.nest; }
  double depth() const { return work_.depth; }
  bool rows_share_stream() const { return directions_.rows_share_stream; }

 private:
  struct RegisterTile {
    int64_t rows = 1;
    int64_t vectors = 1;
    tile::LastRows last_rows = tile::LastRows::Repeated;
    double cycles = 0;
  };

  /// Whether a dot product and its addition are two instructions.
  bool adds_apart() const { return shape().dot && work_.inner_operations >= 2; }
  int64_t unrolled_points() const;
  /// The register tiles that fit the registers and so many rows and columns.
  std::vector<RegisterTile> list_tiles(int64_t rows, int64_t columns) const;
  /// The cycles of one register tile, and those of covering so many rows and columns with it.
  double tile_cycles(int64_t rows, int64_t vectors) const;
  double cover_cycles(const RegisterTile& tile, int64_t rows, int64_t columns) const;
  /// For one trip of the outer loops.
  const RegisterTile& best_tile(const std::vector<int64_t>& extents) const;

  const Target& target_;
  const LeafWork work_;
  const Directions directions_;
  bool has_large_operand_ = false;  ///< One that is loaded as vectors in the reduction.
  /// What `best_tile` has given, by rows and columns.
  mutable std::map<std::pair<int64_t, int64_t>, RegisterTile> best_tiles_;
};

}  // namespace insitu
