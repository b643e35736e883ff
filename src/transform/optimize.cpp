#include "transform/optimize.h"

namespace insitu {

const std::vector<Pass>& optimization_passes() {
  static const std::vector<Pass> passes = {};
  return passes;
}

}  // namespace insitu
