// The planner's and the checker's byte arithmetic, and the packer, each against brute force.

#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>
#include <set>

#include "bytes/byte_set.h"
#include "check/footprint.h"
#include "memory/packing.h"
#include "random_graph.h"

namespace insitu::testing {
namespace {

using memory::PackItem;

struct Strided {
  Index offset;
  Index width;
  Indices extents;
  Indices strides;

  ByteSet planned() const { return make_byte_set(offset, width, extents, strides); }

  check::Footprint checked() const {
    std::vector<check::Footprint::Dimension> dimensions;
    for (size_t d = 0; d < extents.size(); ++d) dimensions.push_back({extents[d], strides[d]});
    return {offset, width, dimensions};
  }

  std::multiset<int64_t> bytes(const SizeValues& sizes) const {
    std::vector<int64_t> all(evaluate(width, sizes));
    std::iota(all.begin(), all.end(), evaluate(offset, sizes));
    for (size_t d = 0; d < extents.size(); ++d) {
      std::vector<int64_t> inner = std::exchange(all, {});
      for (int64_t i = 0; i < evaluate(extents[d], sizes); ++i) {
        for (int64_t byte : inner) all.push_back(byte + i * evaluate(strides[d], sizes));
      }
    }
    return {all.begin(), all.end()};
  }
};

Strided random_strided(Random& random, const Index& n) {
  Strided set{random.between(0, 12) + random.between(0, 3) * n, random.among<Index>({1, 2, 4})};
  for (int64_t rank = random.between(0, 3); rank > 0; --rank) {
    set.extents.push_back(random.among<Index>({1, 2, 3, 4, n}));
    Index stride = random.among<Index>({0, 2, 4, 6, 8, 12, 20, 24, 2 * n, 4 * n, 8 * n + 4});
    set.strides.push_back(random.percent(15) ? -stride : stride);
  }
  return set;
}

bool meet(const std::multiset<int64_t>& a, const std::multiset<int64_t>& b) {
  return std::any_of(a.begin(), a.end(), [&](int64_t byte) { return b.contains(byte); });
}

TEST(ByteSets, OverlapIsExactAtFixedSizes) {
  Random random(1);
  SizeFacts facts{Graph()};
  int apart = 0;
  for (int i = 0; i < 20'000; ++i) {
    Strided a = random_strided(random, 3);
    Strided b = random_strided(random, 3);
    bool truth = meet(a.bytes({}), b.bytes({}));
    ASSERT_EQ(may_overlap(a.planned(), b.planned(), facts), truth) << i;
    ASSERT_EQ(a.checked().is_apart_from(b.checked(), facts), !truth) << i;
    apart += static_cast<int>(!truth);
  }
  EXPECT_GT(apart, 1000);
}

TEST(ByteSets, ProofsHoldAtEverySizeAndTheCheckerRetracesThem) {
  Random random(2);
  SizeFacts facts{Graph()};
  int proofs = 0;
  for (int i = 0; i < 5'000; ++i) {
    Strided a = random_strided(random, Index::size("n"));
    Strided b = random_strided(random, Index::size("n"));
    bool apart = a.checked().is_apart_from(b.checked(), facts);
    bool distinct = a.checked().has_no_repeats(facts);
    ASSERT_TRUE(apart || may_overlap(a.planned(), b.planned(), facts)) << i;
    ASSERT_TRUE(distinct || !is_injective(a.planned(), facts)) << i;
    proofs += static_cast<int>(apart);
    for (int64_t n = 0; n < 6; ++n) {
      auto bytes = a.bytes({{"n", n}});
      ASSERT_FALSE(apart && meet(bytes, b.bytes({{"n", n}}))) << i;
      ASSERT_FALSE(distinct && std::adjacent_find(bytes.begin(), bytes.end()) != bytes.end()) << i;
    }
  }
  EXPECT_GT(proofs, 100);
}

std::vector<PackItem> random_items(Random& random, int64_t count) {
  std::vector<PackItem> items;
  while (std::ssize(items) < count) {
    int64_t start = random.between(0, count);
    items.push_back({random.between(1, 9), start, start + random.between(1, 6)});
  }
  return items;
}

bool together(const PackItem& a, const PackItem& b) { return a.start < b.end && b.start < a.end; }

/// Some best packing is what dropping the items in some order gives.
int64_t best_height(const std::vector<PackItem>& items) {
  std::vector<size_t> order(items.size());
  std::iota(order.begin(), order.end(), 0);
  int64_t best = INT64_MAX;
  do {
    std::vector<int64_t> tops(items.size());
    for (size_t i : order) {
      int64_t offset = 0;
      for (size_t j : order)
        offset = together(items[i], items[j]) ? std::max(offset, tops[j]) : offset;
      tops[i] = offset + items[i].bytes;
    }
    best = std::min(best, *std::max_element(tops.begin(), tops.end()));
  } while (std::next_permutation(order.begin(), order.end()));
  return best;
}

void expect_disjoint(const std::vector<PackItem>& items, const memory::Packing& packing) {
  const auto& at = packing.offsets;
  for (size_t a = 0; a < items.size(); ++a) {
    ASSERT_TRUE(at[a] >= 0 && at[a] + items[a].bytes <= packing.bytes);
    for (size_t b = 0; b < a; ++b) {
      bool overlap = at[a] < at[b] + items[b].bytes && at[b] < at[a] + items[a].bytes;
      ASSERT_FALSE(overlap && together(items[a], items[b])) << a << " and " << b;
    }
  }
}

TEST(Packing, FindsTheBestOfSmallProblems) {
  Random random(3);
  for (int i = 0; i < 200; ++i) {
    std::vector<PackItem> items = random_items(random, 7);
    int64_t best = best_height(items);
    memory::Packing packing = memory::pack(items, {.goal = best});
    expect_disjoint(items, packing);
    ASSERT_EQ(packing.bytes, best) << i;
    ASSERT_LE(packing.bound, best);
  }
}

TEST(Packing, TheSearchBeatsTheHeuristics) {
  Random random(4);
  int improved = 0;
  for (int i = 0; i < 30; ++i) {
    std::vector<PackItem> items = random_items(random, 100);
    memory::Packing packing = memory::pack(items);
    expect_disjoint(items, packing);
    EXPECT_EQ(packing.bytes, packing.bound) << i;
    improved += static_cast<int>(packing.bytes < memory::pack(items, {.search_steps = 0}).bytes);
  }
  EXPECT_GT(improved, 0);
}

TEST(Packing, ThousandsAliveAtOnceStayDisjoint) {
  Random random(5);
  std::vector<PackItem> items = random_items(random, 5'000);
  for (PackItem& item : items) item.end += random.between(0, 5'000);
  expect_disjoint(items, memory::pack(items));
}

}  // namespace
}  // namespace insitu::testing
