#pragma once

#include <optional>
#include <vector>

#include "check/footprint.h"
#include "plan/plan.h"

namespace insitu::check {

Footprint footprint_of(const Plan& plan, ValueId value);

/// Whether a value lies at offset zero, row-major over `shape`.
bool has_layout(const Plan& plan, ValueId value, const Indices& shape);
bool has_dense_strides(const Plan& plan, ValueId value);

/// The addresses that one piece of a planned kernel loads and stores.
class PieceAddresses {
 public:
  struct Load {
    ValueId value;
    Scalar scalar;
    std::optional<size_t> stage;
  };

  PieceAddresses(const Plan& plan, const Node& node, size_t piece, const SizeFacts& facts);

  const std::vector<Load>& loads() const { return loads_; }
  /// Holds each byte that the load may read.
  Footprint read_by(const Load& load) const;
  Footprint written() const;

  /// Whether the piece only copies, and each element to where it is already.
  bool copies_nothing() const;
  /// Whether tile/program.h guarantees that no store comes before this load of the same byte.
  bool precedes_stores(const Load& load) const;

 private:
  void gather(const Scalar& body, std::optional<size_t> stage);
  std::optional<Index> address_of(const Load& load) const;
  Index store_address() const;
  bool loads_what_it_stores(const Load& load) const;
  bool stays_in_its_tile(const Load& load) const;

  const Plan& plan_;
  const Node& node_;
  const Kernel& kernel_;
  size_t number_;
  const Piece& piece_;
  const SizeFacts& facts_;
  std::vector<Load> loads_;
  bool reads_stages_ = false;
};

}  // namespace insitu::check
