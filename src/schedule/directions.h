#pragma once

#include "schedule/accesses.h"

namespace insitu {

/// The most rows of a register tile.
constexpr int64_t kMostRows = 8;

/// Which way a leaf's lanes and rows run, and what that makes of each access. It holds for tiles of
/// any extents.
struct Directions {
  struct Pattern {
    bool follows_rows = false;
    bool follows_lanes = false;
    double slots = 1;  ///< On the load ports, for one vector.
  };

  tile::LoopNest nest;            ///< With no register tile yet.
  std::vector<Pattern> patterns;  ///< For each access.
  int64_t shared_bytes = 0;       ///< Of an element of the operand that the rows share.
  /// The rows share a streamed operand, which a tile with only some of them would fetch again.
  bool rows_share_stream = false;
  /// If neighbouring rows read the same vectors, as in a stencil: its taps along the rows.
  std::optional<int64_t> taps;

  /// Whether some vector takes more than one load or store.
  bool gathers() const;
};

/// Only `spanned` axes may be flattened into columns behind another axis.
Directions choose_directions(const LeafWork& work, const std::vector<bool>& spanned,
                             const Target& target, const Estimator& estimate);

/// In load slots: a lane that is fetched alone, from an address that needs a division.
constexpr double kGatherSlotsWithDivision = 8;

}  // namespace insitu
