#include "graph/typical_sizes.h"

#include <algorithm>
#include <map>
#include <set>

namespace insitu {
namespace {

/// From this many rows on, a product is tiled much as a larger one is.
constexpr double kFewestPoints = 64;
constexpr int64_t kLargestTypicalSize = 1 << 20;
constexpr double kMostElements = 1LL << 34;

class TypicalSizes {
 public:
  explicit TypicalSizes(Graph& graph) {
    for (Symbol& symbol : graph.symbols) symbols_[symbol.size.name()] = &symbol;
    for (const Value& value : graph.values) {
      const Indices& shape = value.type.shape;
      if (!std::ranges::all_of(shape, &Index::is_constant)) shapes_.insert(shape);
    }
  }

  void settle() {
    for (const Indices& shape : shapes_) {
      Indices growing = shape;
      std::erase_if(growing, [&](const Index& extent) { return !grows(extent); });
      while (!growing.empty() && points(growing) < kFewestPoints && scale(growing, 2)) {
      }
    }
    for (const Indices& shape : shapes_) {
      while (points(shape) > kMostElements && scale(shape, 0.5)) {
      }
    }
  }

 private:
  /// A batch is typically 1, and stays so.
  static bool is_adjustable(const Symbol& symbol) {
    return symbol.origin == Symbol::Origin::Input && symbol.typical > 1;
  }

  /// With the adjustable sizes times `factor`.
  double value_of(const Index& extent, int64_t factor = 1) const {
    try {
      return static_cast<double>(evaluate(extent, [&](const AtomNode& size) {
        const Symbol& symbol = *symbols_.at(size.name);
        return symbol.typical * (is_adjustable(symbol) ? factor : 1);
      }));
    } catch (const Error&) {  // It overflowed.
      return static_cast<double>(INT64_MAX);
    }
  }

  bool grows(const Index& extent) const {
    constexpr int64_t kFar = 1 << 12;
    return !extent.is_constant() &&
           value_of(extent, 2 * kFar) > 1.5 * std::max(value_of(extent, kFar), 1.0);
  }

  double points(const Indices& extents) const {
    double count = 1;
    for (const Index& extent : extents) count *= std::max(value_of(extent), 0.0);
    return count;
  }

  /// Returns whether any of the sizes in these extents could change.
  bool scale(const Indices& extents, double factor) {
    Indices sizes;
    for (const Index& extent : extents) collect_sizes(extent, sizes);
    bool changed = false;
    for (const Index& size : sizes) {
      Symbol& symbol = *symbols_.at(size.name());
      if (!is_adjustable(symbol)) continue;
      const int64_t most = symbol.size.as_atom()->at_most.value_or(kLargestTypicalSize);
      const auto scaled = static_cast<int64_t>(static_cast<double>(symbol.typical) * factor);
      const int64_t next = std::clamp<int64_t>(scaled, 2, std::min(most, kLargestTypicalSize));
      changed = changed || next != symbol.typical;
      symbol.typical = next;
    }
    return changed;
  }

  std::map<std::string, Symbol*> symbols_;
  std::set<Indices> shapes_;
};

}  // namespace

void settle_typical_sizes(Graph& graph) { TypicalSizes(graph).settle(); }

}  // namespace insitu
