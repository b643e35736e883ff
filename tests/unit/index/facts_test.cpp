#include "index/facts.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>

#include "index/identity.h"

namespace insitu {
namespace {

TEST(Facts, ProveWhatRequirementsAndGuardsGive) {
  const Index n = Index::size("n");
  const Index m = Index::size("m");
  const Index i = Index::axis(floor_div(n - 3, 2) + 1);
  const Index flat = Index::axis(n * m);
  const Index count = Index::size("count");
  const std::vector<std::pair<Indices, Index>> claims = {
      {{n - 3}, n - 1 - Index::axis(3)},
      {{n - m, m - n}, floor_div(m + 1, 2) - floor_div(n + 1, 2)},
      {{-mod(n, 4)}, floor_div(n, 4) * 4 - n},
      {{i - 1, m - i}, m - 1 - (i - 1)},
      {{n * m - 1}, n - 1 - floor_div(flat, m)},
      {{count - n * m}, count - 1 - flat},
      {{max(n - 5, 0) - 1}, n - 6},
  };
  for (const auto& [known, claim] : claims) {
    Facts facts;
    EXPECT_FALSE(facts.implies(claim)) << to_string(claim);
    for (const Index& fact : known) facts.assume(fact);
    EXPECT_TRUE(facts.implies(claim)) << to_string(claim);
    facts.rewind(0);
    EXPECT_FALSE(facts.implies(claim)) << to_string(claim);
  }
}

TEST(Facts, BoundShufflesAndReflections) {
  const Index i = Index::axis(16);
  for (const auto& [index, highest] :
       {std::pair(i * 2 - floor_div(i, 4) * 7 + floor_div(i, 8) * 6, 15),
        std::pair(min(17 - i, max(3 - i, i - 3)), 7)}) {
    EXPECT_TRUE(Facts().implies(highest - index)) << to_string(index);
    EXPECT_FALSE(Facts().implies(highest - 1 - index)) << to_string(index);
  }
}

TEST(Facts, NeverProveWhatEnumerationRefutes) {
  constexpr int64_t kLargest = 9;
  const Indices sizes = {Index::size("a"), Index::size("b"), Index::size("c")};
  std::mt19937 random(1);
  const auto pick = [&](int64_t count) { return static_cast<int64_t>(random() % count); };
  const std::function<Index(int)> make = [&](int depth) -> Index {
    if (depth == 0) return sizes[pick(3)] * (pick(3) + 1) + pick(7) - 3;
    const Index a = make(depth - 1);
    const Indices ways = {a - make(0),         a + make(0),
                          min(a, make(0)),     max(a, make(0)),
                          mod(a, pick(3) + 2), floor_div(a, pick(3) + 2),
                          a * sizes[pick(3)],  a};
    return ways[pick(std::ssize(ways))];
  };
  int64_t needed_facts = 0;
  for (int trial = 0; trial < 1500; ++trial) {
    const Indices known = {make(1) - make(0), make(1) - make(1)};
    const Index claim = pick(2) == 0 ? make(1) - make(1) : known[0] + make(1) - make(0);
    Facts facts;
    for (const Index& fact : known) facts.assume(fact);
    if (!facts.implies(claim)) continue;
    needed_facts += provably_nonnegative(claim) ? 0 : 1;
    for (int64_t point = 0; point < kLargest * kLargest * kLargest; ++point) {
      const std::array values = {point % kLargest, point / kLargest % kLargest,
                                 point / kLargest / kLargest};
      const auto holds = [&](const Index& x) {
        return evaluate(x, [&](const AtomNode& size) { return values.at(size.name[0] - 'a'); }) >=
               0;
      };
      ASSERT_TRUE(holds(claim) || !std::ranges::all_of(known, holds))
          << to_string(claim) << " from " << to_string(known);
    }
  }
  EXPECT_GT(needed_facts, 100);
}

TEST(Identity, TellsASizeFromTheFormulaThatItIsNamedAfter) {
  const Index sum = Index::size("n") + 1;
  const Index named = Index::size("n + 1");
  EXPECT_EQ(to_string(sum), to_string(named));
  EXPECT_NE(identity_of(sum), identity_of(named));
  EXPECT_NE(identity_of(Index::size("#threads")), identity_of(Index::own_size("#threads")));
  EXPECT_EQ(identity_of(Index::axis(sum) * 2), identity_of(Index::axis(sum) * 2));
  EXPECT_NE(identity_of(Index::axis(sum)), identity_of(Index::axis(named)));
}

}  // namespace
}  // namespace insitu
