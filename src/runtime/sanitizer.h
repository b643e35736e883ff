#pragma once

#include <memory>
#include <string>
#include <vector>

#include "runtime/abi.h"

namespace insitu {

/// The run-time half of `--sanitize`, for one call: point abi::Context::sanitizer at it.
///
/// Each store gets a new stamp, which goes both to a shadow of the real address and to the value's
/// own table. A load is right if the two still agree. If they don't, the hook sets
/// abi::Context::fault to -1. A stage has no table, since several threads may compute one of its
/// elements: the stamp of its byte is the stage's number and the byte's position.
class ShadowMemory : public abi::Sanitizer {
 public:
  /// `value_names` is indexed by the values' numbers, and must outlive this. It may be empty.
  explicit ShadowMemory(const std::vector<std::string>& value_names);
  ShadowMemory(const ShadowMemory&) = delete;
  ShadowMemory& operator=(const ShadowMemory&) = delete;
  ~ShadowMemory();

  /// What the first bad access was, or nothing. It is a fault of insitu's own.
  std::string failure() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace insitu
