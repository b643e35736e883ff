#include "target/costs.h"

#include <algorithm>
#include <array>
#include <charconv>

#include "support/error.h"

namespace insitu {

void Costs::change(std::string_view settings) {
#define FIELD(name) std::pair(std::string_view(#name), &Costs::name)
  // clang-format off
  static constexpr std::array kFields = {
      FIELD(vector_ports), FIELD(load_ports), FIELD(product_latency), FIELD(loop_exit_cycles),
      FIELD(shared_cache_limit), FIELD(memory_limit), FIELD(cycles_beside_load),
      FIELD(cycles_beside_load_in_pairs), FIELD(private_cache_bandwidth),
      FIELD(shared_cache_bandwidth), FIELD(first_fetch_bandwidth), FIELD(hidden_fetch_share),
      FIELD(usable_cache_share), FIELD(tile_cycles), FIELD(wake_cycles), FIELD(launch_cycles),
      FIELD(trailing_share), FIELD(keys_in_chunk), FIELD(transform_cost), FIELD(weight_fetch_cost),
      FIELD(weight_transform_cost), FIELD(transformed_product_factor),
      FIELD(direct_product_factor)};
  // clang-format on
#undef FIELD
  static_assert(kFields.size() * sizeof(double) == sizeof(Costs), "each field has a name");
  while (!settings.empty()) {
    const std::string_view setting = settings.substr(0, settings.find(','));
    settings.remove_prefix(std::min(setting.size() + 1, settings.size()));
    const std::string_view name = setting.substr(0, setting.find('='));
    const std::string_view digits = setting.substr(std::min(name.size() + 1, setting.size()));
    const auto* field = std::ranges::find(kFields, name, [](const auto& row) { return row.first; });
    double value = 0;
    const bool is_number = std::from_chars(digits.begin(), digits.end(), value).ptr == digits.end();
    if (field == kFields.end() || !is_number || !(value >= 1e-3 && value <= 1e6))
      fail("'{}' does not set a cost to a positive number, as tile_cycles=300 does", setting);
    this->*field->second = value;
  }
}

}  // namespace insitu
