#include "narrow/speed.h"

#include <algorithm>
#include <climits>

#include "target/instructions.h"

namespace insitu::narrow {
namespace {

/// Fitted on Zen 3, in cycles for a vector: finding the step of data and rounding it to int16 or to
/// bytes, and scaling a sum. A row costs a little more however short it is.
constexpr double kCyclesToRoundToShorts = 5;
constexpr double kCyclesToRoundToBytes = 8;
constexpr double kCyclesToScale = 1.5;
constexpr double kCyclesForRow = 40;
/// Measured: where a dot product takes two instructions, the addition has ports of its own, so the
/// two take this share of their slots.
constexpr double kIntegerSlotShare = 0.65;
/// Measured: the share of a direct convolution's time that Winograd's form takes.
constexpr double kWinogradShare = 0.5;

double bytes_of_weight(ProductFormat format) {
  return format == ProductFormat::Float32 ? 4 : format == ProductFormat::Int16 ? 2 : 1;
}

}  // namespace

ProductSpeeds::ProductSpeeds(Target target, std::span<const FormatTrial::Product> products,
                             bool allows_winograd)
    : target_(std::move(target)), allows_winograd_(allows_winograd) {
  int64_t bytes = 0;
  for (const FormatTrial::Product& product : products)
    bytes += 4 * product.uses[0].depth * product.uses[0].columns;
  weight_bytes_in_cycle_ = bytes <= target_.shared_cache_bytes ? target_.costs.shared_cache_limit
                                                               : target_.costs.memory_limit;
}

double ProductSpeeds::cycles_for_term(ProductFormat format) const {
  const ValueRange bytes = ValueRange::of(machine::mixes_signs(target_) ? DType::U8 : DType::I8);
  Dot dot;
  if (format == ProductFormat::Int16) dot = kDotOfShorts;
  if (format == ProductFormat::Int8)
    dot = machine::integer_dot(bytes, ValueRange::of(DType::I8), target_, INT_MAX);
  const DType sum = format == ProductFormat::Float32 ? DType::F32 : DType::I32;
  double slots = machine::instruction_for(dot, sum, target_).slots;
  if (sum == DType::I32 && slots == 2) slots *= kIntegerSlotShare;
  return slots / target_.costs.vector_ports /
         static_cast<double>(machine::lanes_for(sum, target_) * dot.depth);
}

double ProductSpeeds::cycles(const FormatTrial::Use& use, double rows, ProductFormat format) const {
  const auto depth = static_cast<double>(use.depth);
  const auto results = static_cast<double>(use.columns_for_row);
  const double arithmetic = rows * depth * results * cycles_for_term(format);
  const double fetching =
      depth * static_cast<double>(use.columns) * bytes_of_weight(format) / weight_bytes_in_cycle_;
  if (format == ProductFormat::Float32) {
    return std::max(arithmetic * (use.is_dense_3x3 && allows_winograd_ ? kWinogradShare : 1),
                    fetching);
  }
  const double rounding =
      format == ProductFormat::Int16 ? kCyclesToRoundToShorts : kCyclesToRoundToBytes;
  const auto lanes = static_cast<double>(machine::lanes_for(DType::F32, target_));
  const double for_row = (rounding * depth + kCyclesToScale * results) / lanes + kCyclesForRow;
  // The steps and the codes are a kernel each.
  return std::max(arithmetic, fetching) + rows * for_row + 2 * target_.costs.launch_cycles;
}

}  // namespace insitu::narrow
