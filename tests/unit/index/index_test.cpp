#include "index/index.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <map>
#include <random>

#include "support/arithmetic.h"

namespace insitu {
namespace {

/// A simplified expression beside the plain arithmetic that it came from, at some points.
struct Sample {
  Index index;
  std::vector<int64_t> values;
};

class RandomExpressions {
 public:
  static constexpr size_t kPoints = 40;

  RandomExpressions() {
    Index n = Index::size("n");
    Index m = Index::size("m", 9);
    axes_ = make_axes({4, 12, 1, n, m + 1, n * m, ceil_div(n, 2)});
    points_.resize(kPoints);
    for (auto& point : points_) {
      point["n"] = pick(1, 9);
      point["m"] = pick(1, 9);
      for (const Index& axis : axes_) {
        point[to_string(axis)] = pick(0, at(axis.extent(), point) - 1);
      }
    }
    factors_ = {2, 3, 4, 12, 48, n, m, m + 1, n * 4, n * m};
  }

  Sample make(int depth) {
    if (depth == 0) return leaf(pick(0, 3) == 0 ? Index(pick(-5, 12)) : any(axes_));
    Sample a = make(depth - 1);
    int64_t kind = pick(0, 8);
    Sample b = kind < 4 ? make(depth - 1) : leaf(any(factors_));
    auto join = [&](const Index& index, auto operation) {
      for (size_t i = 0; i < kPoints; ++i) a.values[i] = operation(a.values[i], b.values[i]);
      return Sample{index, a.values};
    };
    using Int = int64_t;
    if (kind <= 1) return join(a.index + b.index, std::plus<>());
    if (kind == 2) return join(a.index - b.index, std::minus<>());
    if (kind == 3) return join(min(a.index, b.index), [](Int x, Int y) { return std::min(x, y); });
    if (kind == 4) return join(max(a.index, b.index), [](Int x, Int y) { return std::max(x, y); });
    if (kind <= 6) return join(a.index * b.index, std::multiplies<>());
    if (kind == 7) return join(floor_div(a.index, b.index), floor_divide);
    return join(mod(a.index, b.index), [](Int x, Int y) { return x - y * floor_divide(x, y); });
  }

  Sample leaf(const Index& index) const {
    Sample sample{index, {}};
    for (const auto& point : points_) sample.values.push_back(at(index, point));
    return sample;
  }

 private:
  using Point = std::map<std::string, int64_t>;

  static int64_t at(const Index& index, const Point& point) {
    return evaluate(index, [&](const AtomNode& atom) {
      return point.at(atom.kind == AtomKind::Size ? atom.name : "i" + std::to_string(atom.id));
    });
  }
  int64_t pick(int64_t low, int64_t high) {
    return std::uniform_int_distribution<int64_t>(low, high)(random_);
  }
  Index any(const Indices& list) { return list[pick(0, std::ssize(list) - 1)]; }

  std::mt19937 random_{1};
  Indices axes_;
  Indices factors_;
  std::vector<Point> points_;
};

TEST(Index, SimplifyingAndProvingAgreeWithArithmetic) {
  RandomExpressions expressions;
  int proved = 0;
  for (int round = 0; round < 20000; ++round) {
    Sample sample = expressions.make(1 + round % 5);
    ASSERT_EQ(expressions.leaf(dot({sample.index}, {1})).values, sample.values)
        << to_string(sample.index);
    auto [lowest, highest] = std::minmax_element(sample.values.begin(), sample.values.end());
    ASSERT_FALSE(provably_less(*lowest, sample.index)) << to_string(sample.index);
    ASSERT_FALSE(provably_less(sample.index, *highest)) << to_string(sample.index);
    proved += provably_nonnegative(sample.index) ? 1 : 0;
  }
  EXPECT_GT(proved, 10000);
}

TEST(Index, AReshapeKeepsEachPosition) {
  Index n = Index::size("n");
  Index m = Index::size("m");
  std::vector<std::pair<Indices, Indices>> reshapes = {{{6, 8}, {4, 3, 4}},
                                                       {{n, m}, {m, n}},
                                                       {{n, m, 384}, {n * m, 12, 32}},
                                                       {{n * (m + 1), 6}, {n, 2, m + 1, 3}},
                                                       {{5, 1, 7, 6}, {3, 1, 5, 14}},
                                                       {{n * m * 6}, {2, n, 3, m}}};
  for (const auto& [from, to] : reshapes) {
    Index position = linearize(make_axes(from), from);
    EXPECT_EQ(to_string(linearize(delinearize(position, to), to)), to_string(position));
  }
}

TEST(Index, SplitsASymbolicPositionIntoItsAxes) {
  Indices shape = {Index::size("n"), Index::size("m") + 1, 12, 32};
  Indices axes = make_axes(shape);
  EXPECT_EQ(to_string(delinearize(linearize(axes, shape), shape)), to_string(axes));
}

TEST(Index, ReportsOverflow) { EXPECT_THROW(Index(int64_t{1} << 62) * 4, Error); }

}  // namespace
}  // namespace insitu
