#include "kernel/ranges.h"

#include <algorithm>
#include <cmath>

#include "kernel/lanes.h"

namespace insitu {
namespace {

/// Expressions share nodes, so an unbounded descent could take exponential time.
constexpr int kDeepestRange = 10;
/// Every float type holds the whole numbers up to this one.
constexpr int64_t kExactInAnyFloat = 256;

std::optional<ValueRange> constant_range(const ScalarNode& node) {
  double value = is_float(node.dtype) ? decode_float(node.bits, node.dtype)
                                      : static_cast<double>(lane_as_integer(node.bits, node.dtype));
  if (value != std::floor(value) || std::abs(value) > INT32_MAX) return std::nullopt;
  return ValueRange{static_cast<int64_t>(value), static_cast<int64_t>(value)};
}

std::optional<ValueRange> range_within(const Scalar& x, int depth);

/// As if no result wrapped or rounded.
std::optional<ValueRange> unwrapped_range(const Scalar& x, int depth) {
  using enum ScalarOp;
  if (x->op == Cast) return range_within(x->args[0], depth);
  bool is_choice = x->op == Guard || x->op == Select;
  if (!is_choice && (x->op < Add || !is_integer(x.dtype()))) return std::nullopt;
  auto a = range_within(x->args[is_choice ? 1 : 0], depth);
  auto b = range_within(x->args[is_choice ? 2 : 1], depth);
  if (!a || !b) return std::nullopt;
  if (is_choice) return ValueRange{std::min(a->low, b->low), std::max(a->high, b->high)};
  if (x->op == Sub) return ValueRange{a->low - b->high, a->high - b->low};
  if (x->op == Min) return ValueRange{std::min(a->low, b->low), std::min(a->high, b->high)};
  if (x->op == Max) return ValueRange{std::max(a->low, b->low), std::max(a->high, b->high)};
  if (x->op == And && b->low >= 0) return ValueRange{0, b->high};
  if (x->op == Or && a->low >= 0 && b->low >= 0) return ValueRange{0, a->high + b->high};
  if (x->op == ShiftLeft && a->low >= 0 && b->low == b->high && b->low >= 0 && b->low < 8)
    return ValueRange{a->low << b->low, a->high << b->low};
  if (x->op == ShiftRight && b->low == b->high && b->low >= 0 && b->low < 32)
    return ValueRange{a->low >> b->low, a->high >> b->low};
  return std::nullopt;
}

std::optional<ValueRange> range_within(const Scalar& x, int depth) {
  if (x.dtype() == DType::Bool || x.dtype() == DType::U64) return std::nullopt;
  if (x->op == ScalarOp::Constant) return constant_range(*x);
  auto range = depth > 0 ? unwrapped_range(x, depth - 1) : std::nullopt;
  if (is_float(x.dtype()))
    return range && range->magnitude() <= kExactInAnyFloat ? range : std::nullopt;
  if (x.dtype() == DType::I64) return range && range->fits(DType::I32) ? range : std::nullopt;
  return range && range->fits(x.dtype()) ? range : ValueRange::of(x.dtype());
}

}  // namespace

ValueRange ValueRange::of(DType dtype) {
  int64_t count = int64_t{1} << (8 * size_of(dtype));
  return is_signed_integer(dtype) ? ValueRange{-count / 2, count / 2 - 1}
                                  : ValueRange{0, count - 1};
}

std::optional<ValueRange> value_range(const Scalar& x) { return range_within(x, kDeepestRange); }

}  // namespace insitu
