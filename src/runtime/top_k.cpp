#include "runtime/top_k.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <functional>

#include "runtime/sort_keys.h"
#include "runtime/thread_pool.h"

namespace insitu {
namespace {

/// What fits on a thread's stack, since a call may allocate nothing.
constexpr int64_t kMostCandidates = 4096;
/// So few of so short a row, as in the choice of experts, are found quickest in registers.
constexpr int64_t kFewest = 4;
constexpr int64_t kShortRow = 128;

/// The keys of one row, which need not be aligned.
template <typename Word>
struct Row {
  using Vector [[gnu::vector_size(16)]] = Word;
  static constexpr int64_t kLanes = 16 / sizeof(Word);

  SortKeys<Word> keys;
  const std::byte* data;
  int64_t columns;

  template <typename Bits = Word>
  Bits key(int64_t column) const {
    Bits bits;
    std::memcpy(&bits, data + column * sizeof(Word), sizeof bits);
    return keys(bits);
  }
  uint64_t entry(int64_t column) const { return entry_of(key(column), column); }
};

/// Leaves the `count` first of the entries in `first`, in order, and needs no other memory.
void keep_first(uint64_t* first, int64_t count, int64_t columns, auto entry, auto before) {
  uint64_t* const last = first + count;
  for (int64_t column = 0; column < count; ++column) first[column] = entry(column);
  if (count < columns) std::make_heap(first, last, before);
  for (int64_t column = count; column < columns; ++column) {
    const uint64_t next = entry(column);
    if (!before(next, *first)) continue;
    std::pop_heap(first, last, before);
    last[-1] = next;
    std::push_heap(first, last, before);
  }
  std::sort(first, last, before);
}

/// A key that at least `count` of the row's do not exceed. Each lane of four vectors finds the
/// least of its own keys, and for a small count the `count`th least of those is nearly the best
/// answer.
template <typename Word>
Word first_limit(const Row<Word> row, int64_t count) {
  using Vector = typename Row<Word>::Vector;
  constexpr int64_t kLanes = Row<Word>::kLanes;
  constexpr int64_t kGroups = 4 * kLanes;
  if (2 * count > kGroups || row.columns < 4 * kGroups) return std::numeric_limits<Word>::max();
  Vector least[4] = {~Vector(), ~Vector(), ~Vector(), ~Vector()};  // NOLINT(*-avoid-c-arrays)
  for (int64_t column = 0; column + kGroups <= row.columns; column += kGroups) {
#pragma GCC unroll 4
    for (int64_t i = 0; i < 4; ++i) {
      const auto keys = row.template key<Vector>(column + i * kLanes);
      least[i] = keys < least[i] ? keys : least[i];
    }
  }
  std::array<uint64_t, kGroups> entries{};
  for (int64_t i = 0; i < kGroups; ++i) entries[i] = entry_of(least[i / kLanes][i % kLanes], i);
  sort_part(entries.data(), &entries[count - 1], &entries[count], entries.data() + kGroups);
  return static_cast<Word>(key_of(entries[count - 1]));
}

/// Gathers the entries that may beat the `count`th best so far, and whenever there are `room` of
/// them drops all but the best `count`. Soon few qualify, and most vectors are passed over after
/// one test.
template <typename Word>
void filter_first(const Row<Word> row, int64_t count, int64_t room, uint64_t* first) {
  constexpr int64_t kLanes = Row<Word>::kLanes;
  std::array<uint64_t, kMostCandidates + kLanes> storage;  // NOLINT(*-member-init)
  uint64_t* const best = storage.data();
  int64_t held = 0;
  int64_t column = 0;
  for (Word limit = first_limit(row, count); column + kLanes <= row.columns; column += kLanes) {
    const auto keys = row.template key<typename Row<Word>::Vector>(column);
    const auto over = std::bit_cast<std::array<uint64_t, 2>>(keys > limit);
    if ((over[0] & over[1]) == UINT64_MAX) continue;
#pragma GCC unroll 4
    for (int64_t lane = 0; lane < kLanes; ++lane) {
      best[held] = entry_of(keys[lane], column + lane);
      held += static_cast<int64_t>(keys[lane] <= limit);
    }
    if (held < room) continue;
    sort_part(best, best + count - 1, best + count, best + held);
    held = count;
    // An equal key that comes later cannot win.
    limit = static_cast<Word>(std::max<uint32_t>(key_of(best[count - 1]), 1) - 1);
  }
  for (; column < row.columns; ++column) best[held++] = row.entry(column);
  sort_part(best, best, best + count, best + held);
  std::copy_n(best, count, first);
}

/// Passes each entry down a list of the best so far, with no branch on the data.
template <typename Word>
void insert_first(const Row<Word> row, int64_t count, uint64_t* first) {
  std::array<uint64_t, kFewest> best{};
  best.fill(UINT64_MAX);
  for (int64_t column = 0; column < row.columns; ++column) {
    uint64_t entry = row.entry(column);
#pragma GCC unroll 4
    for (uint64_t& held : best) {
      const uint64_t rival = held;
      held = entry < rival ? entry : rival;
      entry = entry < rival ? rival : entry;
    }
  }
  std::copy_n(best.begin(), count, first);
}

template <typename Word>
void order_row(const Row<Word> row, int64_t count, uint64_t* order) {
  if (sizeof(Word) == 8 || row.columns > kMostEntries) {
    keep_first(order, count, row.columns, std::identity(), [&](int64_t a, int64_t b) {
      return std::pair(row.key(a), a) < std::pair(row.key(b), b);
    });
    return;
  }
  if (count <= kFewest && row.columns <= kShortRow) {
    insert_first(row, count, order);
  } else if (count == row.columns) {
    for (int64_t column = 0; column < count; ++column) order[column] = row.entry(column);
    sort_part(order, order, order + count, order + count);
  } else if (const int64_t room = 2 * count + 16; std::min(room, row.columns) <= kMostCandidates) {
    filter_first(row, count, room, order);
  } else {
    keep_first(
        order, count, row.columns, [&](int64_t column) { return row.entry(column); },
        std::less<>());
  }
  for (int64_t i = 0; i < count; ++i) order[i] = position_of(order[i]);
}

}  // namespace

void top_k(const int64_t* parameters, int64_t count, const std::byte* values, int64_t* order,
           int64_t threads) {
  if (count == 0) return;
  const auto dtype = static_cast<DType>(parameters[0]);
  const int64_t columns = parameters[2];
  const auto order_rows = [&]<typename Word>(Word /*zero*/) {
    const SortKeys<Word> keys(dtype, parameters[3] != 0);
    for_each_row(threads, parameters[1], columns, [&](int64_t row) {
      order_row<Word>({keys, values + row * columns * sizeof(Word), columns}, count,
                      reinterpret_cast<uint64_t*>(order) + row * count);
    });
  };
  with_word_of(dtype, order_rows);
}

}  // namespace insitu
