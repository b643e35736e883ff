#pragma once

#include <cstdint>
#include <limits>

#include "runtime/dtype.h"

namespace insitu {

/// Turns the bits of elements into unsigned numbers that rise in the order asked for. NaN is the
/// greatest element, as in NumPy, and the two zeros are equal.
template <typename Word>
class SortKeys {
 public:
  SortKeys(DType dtype, bool descending)
      : is_float_(is_float(dtype)),
        infinity_(is_float_ ? encode_float(std::numeric_limits<double>::infinity(), dtype) : 0),
        flipped_((is_signed_integer(dtype) ? kSign : 0) ^ (descending ? kAll : 0)) {}

  /// `Bits` is a Word or a vector of them.
  template <typename Bits>
  Bits operator()(Bits bits) const {
    if (!is_float_) return bits ^ flipped_;
    const Bits magnitude = bits & Word{kSign - 1};
    const Bits negative = -(bits >> (8 * sizeof(Word) - 1));
    const Bits key = kSign + ((magnitude ^ negative) - negative);
    const Bits is_nan = -(Bits(infinity_ - magnitude) >> (8 * sizeof(Word) - 1));
    return (key | is_nan) ^ flipped_;
  }

 private:
  static constexpr Word kAll = std::numeric_limits<Word>::max();
  static constexpr Word kSign = kAll / 2 + 1;

  bool is_float_;
  Word infinity_;
  Word flipped_;
};

/// A key and its position in one number, which compares with no further reads and has no equal.
constexpr int64_t kMostEntries = std::numeric_limits<uint32_t>::max();
constexpr uint64_t entry_of(uint32_t key, int64_t position) {
  return uint64_t{key} << 32 | position;
}
constexpr uint32_t key_of(uint64_t entry) { return entry >> 32; }
constexpr int64_t position_of(uint64_t entry) { return static_cast<uint32_t>(entry); }

/// Reorders distinct entries so that [from, to) holds what it would if [first, last) were sorted,
/// with the lesser ones before it. It is a quicksort that has no branch on the data in its loops,
/// which makes it several times as fast as std::nth_element and std::sort.
void sort_part(uint64_t* first, uint64_t* from, uint64_t* to, uint64_t* last);

}  // namespace insitu
