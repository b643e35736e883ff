#include "check/conditions.h"

#include <algorithm>
#include <optional>

namespace insitu::check {
namespace {

/// Conditions share nodes, so an unbounded descent could take exponential time.
constexpr int kMostConditionNodes = 256;

class CaseFinder {
 public:
  explicit CaseFinder(size_t most) : most_(most) {}

  std::vector<Case> find(const Scalar& node, bool outcome) {
    using enum ScalarOp;
    if (--budget_ < 0) return {{}};
    if (node->op == Not) return find(node->args[0], !outcome);
    if (node->op == And || node->op == Or) {
      const std::vector<Case> a = find(node->args[0], outcome);
      const std::vector<Case> b = find(node->args[1], outcome);
      return (node->op == And) == outcome ? both(a, b) : either(a, b);
    }
    if (node->op != Less && node->op != LessEqual && node->op != Equal) return {{}};
    const std::optional<Index> left = as_index(node->args[0]);
    const std::optional<Index> right = as_index(node->args[1]);
    if (!left || !right) return {{}};
    const Index slack = *right - *left - (node->op == Less ? 1 : 0);
    if (node->op != Equal) return {{outcome ? slack : -slack - 1}};
    return outcome ? std::vector<Case>{{slack, -slack}} : either({{slack - 1}}, {{-slack - 1}});
  }

 private:
  /// Code compares the same integer that it computes addresses from.
  static std::optional<Index> as_index(const Scalar& node) {
    if (node->op == ScalarOp::IndexValue) return node->indices[0];
    constexpr int64_t kLargest = int64_t{1} << 60;
    const auto value = static_cast<int64_t>(node->bits);
    const bool is_modest = node->op == ScalarOp::Constant && node.dtype() == DType::I64 &&
                           value < kLargest && value > -kLargest;
    return is_modest ? std::optional<Index>(value) : std::nullopt;
  }

  std::vector<Case> both(const std::vector<Case>& a, const std::vector<Case>& b) const {
    if (a.size() * b.size() > most_) return a.size() <= b.size() ? a : b;
    std::vector<Case> cases;
    for (const Case& first : a) {
      for (const Case& second : b) {
        Case& joined = cases.emplace_back(first);
        joined.insert(joined.end(), second.begin(), second.end());
      }
    }
    return cases;
  }

  std::vector<Case> either(std::vector<Case> a, const std::vector<Case>& b) const {
    a.insert(a.end(), b.begin(), b.end());
    const bool says_nothing = std::ranges::any_of(a, [](const Case& each) { return each.empty(); });
    return says_nothing || a.size() > most_ ? std::vector<Case>(1) : a;
  }

  size_t most_;
  int budget_ = kMostConditionNodes;
};

}  // namespace

std::vector<Case> cases_of(const Scalar& condition, bool outcome, size_t most) {
  return CaseFinder(most).find(condition, outcome);
}

}  // namespace insitu::check
