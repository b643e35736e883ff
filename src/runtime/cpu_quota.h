#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace insitu {

/// The least CPU quota of this process's control group and its parents, of version 1 or 2, in
/// cores and rounded up. `root` is the folder that holds proc/ and sys/.
std::optional<int64_t> cores_by_quota(const std::string& root = "");

}  // namespace insitu
