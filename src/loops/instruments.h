#pragma once

#include "loops/lower.h"
#include "loops/storage.h"

namespace insitu::loops {

/// Tells the sanitizer and the tracer what happens between kernels, if the options ask for them.
class Instruments {
 public:
  Instruments(const Plan& plan, const LowerOptions& options, Frame& frame, StorageMap& storage);

  /// Whether kernels report their loads and stores of this value.
  bool watches(ValueId value) const;
  /// The value is about to be computed.
  void define(ValueId value);
  /// The value was in its region before the call.
  void adopt(ValueId value);
  /// Something other than a kernel has written, or reads, all of the value.
  void store_all(ValueId value);
  void load_all(ValueId value);
  /// A kernel is about to write anywhere in this storage.
  void use_scratch(StorageId scratch);
  /// Each value is its source from now on, and is not copied.
  void rename(const ValueIds& values, const ValueIds& sources);
  /// The piece of the node's kernel is a copy that does not run.
  void forward(const Node& node, const Piece& piece);
  /// The value is complete.
  void show(ValueId value);

 private:
  /// Calls the hook at this offset in abi::Sanitizer on each run of the value's bytes.
  void report_all(size_t hook, ValueId value);
  /// Calls `body` in loops over every index of `shape`.
  void each_index(const Indices& shape, const std::function<void(const Indices&)>& body,
                  Indices outer = {});

  const Plan& plan_;
  const LowerOptions& options_;
  Frame& frame_;
  Writer& writer_;
  StorageMap& storage_;
  IdVector<StorageId, int> value_counts_;
};

}  // namespace insitu::loops
