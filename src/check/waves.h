#pragma once

#include <optional>

#include "check/storages.h"

namespace insitu::check {

/// Proves that the waves of a kernel hold each of its tiles once, and that none writes over what it
/// or a later one reads of the storage that the result's overlaps. Gives that storage, if the
/// kernel reads such a one.
std::optional<StorageId> check_waves(const Plan& plan, const Node& node);

}  // namespace insitu::check
