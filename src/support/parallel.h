#pragma once

#include <cstddef>
#include <functional>

namespace insitu {

/// Calls `work` on each number below `count`, on as many threads as there are cores, but with at
/// least `grain` calls for each. The first exception ends the rest, and is thrown here.
void in_parallel(size_t count, size_t grain, const std::function<void(size_t)>& work);

}  // namespace insitu
