#include "driver/passes.h"

#include "partition/partition.h"
#include "transform/passes.h"

namespace insitu {

const std::vector<Pass>& optimization_passes() {
  static const std::vector<Pass> list = {
      {"simplify", passes::simplify},
      {"merge", passes::merge},
      {"skip-unread", passes::skip_unread},
      {"round-weights", passes::round_weights},
      {"narrow-products", passes::narrow_products},
      {"keep-bytes", passes::keep_bytes},
      {"skip-padding", passes::skip_padding},
      {"hoist-scales", passes::hoist_scales},
      {"project-first", passes::project_first},
      {"fuse", passes::fuse},
      {"split-heads", passes::split_heads},
      {"fold-requantization", passes::fold_requantization},
      {"defer-division", passes::defer_division},
      {"pool-first", passes::pool_first},
      {"layout", passes::layout},
      {"integer-products", passes::integer_products},
      {"split-reductions", passes::split_reductions},
      {"winograd", passes::winograd},
      {"dot-products", passes::dot_products},
      {"pack", passes::pack},
      {"crop", passes::crop},
      {"fuse", passes::fuse},
      {"scale-weights", passes::scale_weights},
      {"group", passes::group},
  };
  return list;
}

}  // namespace insitu
