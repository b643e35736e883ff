#include "runtime/top_k.h"

#include <algorithm>
#include <cstring>
#include <functional>
#include <limits>

#include "runtime/dtype.h"

namespace insitu {
namespace {

/// Turns elements into unsigned numbers that rise in the order asked for. NaN is the greatest
/// element, as in NumPy, and the two zeros are equal.
template <typename Word>
class Keys {
 public:
  Keys(DType dtype, bool descending)
      : is_float_(is_float(dtype)),
        infinity_(is_float_ ? encode_float(std::numeric_limits<double>::infinity(), dtype) : 0),
        flipped_((is_signed_integer(dtype) ? kSign : 0) ^ (descending ? kAll : 0)) {}

  Word at(const std::byte* row, int64_t column) const {
    Word bits = 0;
    std::memcpy(&bits, row + column * sizeof(Word), sizeof(Word));
    if (!is_float_) return bits ^ flipped_;
    const Word magnitude = bits & (kSign - 1);
    const auto negative = static_cast<Word>(0 - (bits >> (8 * sizeof(Word) - 1)));
    const auto key = static_cast<Word>(kSign + ((magnitude ^ negative) - negative));
    return (magnitude > infinity_ ? kAll : key) ^ flipped_;
  }

 private:
  static constexpr Word kAll = std::numeric_limits<Word>::max();
  static constexpr Word kSign = kAll / 2 + 1;

  bool is_float_;
  Word infinity_;
  Word flipped_;
};

/// Leaves the `count` first of the entries in `first`, in order.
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

template <typename Word>
void order_row(const Keys<Word> keys, const std::byte* row, int64_t columns, int64_t count,
               uint64_t* order) {
  constexpr uint64_t kLowHalf = 0xffffffff;
  if (sizeof(Word) == 8 || columns > int64_t{kLowHalf}) {
    keep_first(order, count, columns, std::identity(), [&](int64_t a, int64_t b) {
      return std::pair(keys.at(row, a), a) < std::pair(keys.at(row, b), b);
    });
    return;
  }
  // A key and its position fit in one number, which compares with no further reads.
  const auto entry = [&](int64_t column) { return uint64_t{keys.at(row, column)} << 32 | column; };
  keep_first(order, count, columns, entry, std::less<>());
  for (int64_t i = 0; i < count; ++i) order[i] &= kLowHalf;
}

}  // namespace

void top_k(const int64_t* parameters, int64_t count, const std::byte* values, int64_t* order) {
  const auto dtype = static_cast<DType>(parameters[0]);
  const int64_t columns = parameters[2];
  const auto order_rows = [&]<typename Word>(Word /*zero*/) {
    const Keys<Word> keys(dtype, parameters[3] != 0);
    for (int64_t row = 0; count > 0 && row < parameters[1]; ++row) {
      order_row(keys, values + row * columns * sizeof(Word), columns, count,
                reinterpret_cast<uint64_t*>(order) + row * count);
    }
  };
  with_word_of(dtype, order_rows);
}

}  // namespace insitu
