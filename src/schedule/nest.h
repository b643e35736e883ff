#pragma once

#include <functional>
#include <map>
#include <vector>

#include "schedule/schedule.h"

namespace insitu {

/// The position of a load's element in its source, counted in elements.
using Addresser = std::function<Index(Source, const Indices&)>;

/// Short axes that choose between formulas. Written out, each point keeps only its own formula.
std::vector<size_t> selector_axes(const Piece& piece);
/// The remainder in a load of the form p[..., j / width, ..., j % width], or null. The fields of a
/// dot product may follow it.
const AtomNode* panel_remainder(const Scalar& load);
/// How many neighbouring columns read the same data, if they come in groups; otherwise 0.
int64_t group_size(const Scalar& data, const Index& column);

/// The cost of the loops over one piece or stage, for any extents of a tile.
///
/// It settles once which way the lanes and the rows run. The register tile follows the extents.
class NestModel {
 public:
  /// `destination` is the position written. Only `spanned` axes may be flattened into columns
  /// behind another axis.
  NestModel(Piece piece, const Index& destination, const Addresser& address,
            const std::vector<bool>& spanned, const Target& target, const Estimator& estimate);

  double cycles(const std::vector<int64_t>& extents) const;
  tile::LoopNest schedule(const std::vector<int64_t>& extents) const;
  /// Which axes are rows, columns and so on, with no register tile yet.
  const tile::LoopNest& shape() const { return shape_; }
  /// How many times the innermost reduction's body runs for each point.
  double depth() const { return depth_; }
  /// Whether the rows share a streamed operand, which a tile with only some would fetch again.
  bool rows_share_stream() const { return rows_share_stream_; }

 private:
  /// A load or the store.
  struct Access {
    Index position;
    int64_t bytes = 0;     ///< Of an element.
    bool reduced = false;  ///< It is inside a reduction.
    std::optional<size_t> operand;
    bool guarded = false;
    /// An axis with a vector's worth of points, along which a load is contiguous.
    std::optional<size_t> contiguous_axis;
    bool repeats_previous = false;  ///< It moves as the load before it does, a constant away.
    bool follows_rows = false;
    bool follows_lanes = false;
    double cost = 1;        ///< Load slots for one vector.
    double operations = 0;  ///< That unpack or convert a factor, once for each load.
    double share = 1;       ///< Of the reduction's steps that make it.
  };
  struct RegisterTile {
    int64_t rows = 1;
    int64_t vectors = 1;
    double cycles = 0;
  };

  /// `share` is that of the reduction's steps that compute the body, or 0 outside a reduction.
  void measure(const Scalar& body, double share, const Addresser& address);
  void measure_reduction(const Scalar& reduction, const Addresser& address);
  void measure_product(const Scalar& sum, const Addresser& address);
  /// How many steps the loops of a reduction take, with a dot product as one.
  double steps_of(const Scalar& reduction) const;
  /// Makes an access at a looked-up index depend on the axes that the index depends on.
  void follow_lookups(const Scalar& body);
  void find_contiguous_axes(const Piece& piece);
  /// Takes the vectors from the layout of a factor that is packed in panels.
  void read_panels(const Scalar& sum);
  void choose_direction(const Piece& piece, const std::vector<bool>& spanned);
  /// Whether some vector takes more than one load or store.
  bool gathers() const;
  /// Gives a vector twice the lanes, where its integers have at most 16 bits.
  void fill_short_lanes(const Piece& piece);
  /// Classifies the accesses for lanes along these axes, and gives the cycles for each point. It
  /// stops, with the rest unclassified, once they reach `enough`.
  double try_direction(const Indices& lane_axes, bool reducing, double enough);
  /// Whether it is of a large operand, in order, and few points of the piece share each element.
  bool is_streamed(const Access& access) const;
  void choose_rows(const Piece& piece);
  /// In a transposition, makes the innermost loop use up the cache lines that the lanes touch.
  void follow_strided_access(const Piece& piece);
  /// Whether a dot product and its addition are two instructions.
  bool adds_apart() const { return shape_.dot != tile::Dot::None && inner_operations_ >= 2; }
  double tile_cycles(int64_t rows, int64_t vectors) const;
  /// For one trip of the outer loops.
  const RegisterTile& best_tile(const std::vector<int64_t>& extents) const;
  RegisterTile search_tiles(int64_t rows, int64_t columns) const;

  const Target& target_;
  Estimator estimate_;
  tile::LoopNest shape_;
  std::vector<Access> accesses_;
  Scalar reduction_;  ///< The deepest.
  Scalar block_;      ///< A sum of products within each of its steps.
  Indices reduction_axes_;
  double depth_ = 0;
  double inner_operations_ = 0;
  double outer_operations_ = 0;
  int64_t shared_bytes_ = 0;  ///< Of an element of the operand that the rows share.
  mutable std::map<std::pair<int64_t, int64_t>, RegisterTile>
      best_tiles_;  ///< By rows and columns.
  Indices axes_;
  bool sums_products_ = false;  ///< Of two different factors.
  bool rows_share_stream_ = false;
  bool has_function_ = false;  ///< Such as exp.
  bool rows_slide_ = false;    ///< Neighbouring rows read the same vectors, as in a stencil.
  int64_t taps_ = 1;           ///< Of that stencil, along the rows.
};

}  // namespace insitu
