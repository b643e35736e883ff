#pragma once

#include <optional>
#include <string>
#include <vector>

#include "relax/tir/call.h"

namespace insitu::relax {

struct Buffer {
  std::string name;
  TensorType type;
  bool is_argument = false;
  size_t version = 0;  ///< The latest.
};

/// The contents of a buffer between two stores. A load names one, as Source::operand(version).
struct Version {
  size_t buffer = 0;
  std::optional<ValueId> value;  ///< An argument's own, at first.
  std::optional<size_t> store;   ///< The store that made it.
  bool depends_on_arguments = false;
};

/// For every point of `axes` at which `condition` holds: buffer[write] = value.
struct Store {
  Position at;
  size_t previous = 0;  ///< Versions.
  size_t version = 0;
  Indices axes;  ///< The enclosing loops, outermost first. Stores in one loop share its axis.
  Indices write;
  std::vector<LookupAxis> lookups;
  Scalar value;
  Scalar condition;  ///< May be null.
};

/// One call of a loop-level function, as its stores in the order written.
struct StoreList {
  std::vector<Buffer> buffers;
  std::vector<Version> versions;
  std::vector<Store> stores;
  std::vector<size_t> results;  ///< Buffers.
};

/// Every access in the result is within its buffer, or is a Lookup, which fails if it is not.
StoreList read_stores(Builder& builder, const Module& module, const LoopCall& call);

}  // namespace insitu::relax
