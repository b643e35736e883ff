#include "decoders/encodings.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "support/arithmetic.h"
#include "support/parallel.h"
#include "support/residency.h"

namespace insitu::decoders {

struct Encoding::Block {
  std::array<uint8_t, 256> codes;
  std::array<uint8_t, 16> factors;
  uint32_t offset_factors;
  uint16_t scale;
  uint16_t offset;
};

namespace {

using Unpacked = Encoding::Block;
using Factors = Encoding::Factors;

constexpr int64_t kBytesForTask = 1 << 20;
constexpr uint16_t kHalfSign = 0x8000;

template <typename Word>
Word word_at(const uint8_t* bytes) {
  Word word;
  std::memcpy(&word, bytes, sizeof word);
  return word;
}

/// The low halves of `count` bytes are the first codes, and their high halves are the next.
void split_nibbles(const uint8_t* __restrict bytes, int count, uint8_t* __restrict codes) {
  for (int i = 0; i < count; ++i) {
    codes[i] = bytes[i] & 15;
    codes[count + i] = bytes[i] >> 4;
  }
}

/// Q4_0, Q4_1, Q5_0 and Q5_1: the scale, perhaps a minimum, perhaps 32 fifth bits, and the nibbles.
template <int kBits, bool kHasMinimum>
void unpack_small(const uint8_t* bytes, Unpacked& block) {
  block.scale = word_at<uint16_t>(bytes);
  if (kHasMinimum) block.offset = word_at<uint16_t>(bytes + 2) ^ kHalfSign;
  bytes += kHasMinimum ? 4 : 2;
  split_nibbles(bytes + (kBits == 5 ? 4 : 0), 16, block.codes.data());
  if (kBits == 4) return;
  const auto fifths = word_at<uint32_t>(bytes);
  for (int i = 0; i < 32; ++i) block.codes[i] |= ((fifths >> i) & 1) << 4;
}

void unpack_bytes(const uint8_t* bytes, Unpacked& block) {
  block.scale = word_at<uint16_t>(bytes);
  for (int i = 0; i < 32; ++i) block.codes[i] = bytes[2 + i] ^ 0x80;
}

/// Q4_K and Q5_K: the scale, the offset, twelve bytes of factors, perhaps the fifth bits, and the
/// nibbles. The first four groups' factors are the low six bits of eight bytes. The other four have
/// their high two bits above those, and their low four in the remaining bytes.
template <int kBits>
void unpack_pairs(const uint8_t* __restrict bytes, Unpacked& __restrict block) {
  block.scale = word_at<uint16_t>(bytes);
  block.offset = word_at<uint16_t>(bytes + 2);
  block.offset_factors = 0;
  for (int group = 0; group < 8; ++group) {
    const uint8_t* packed = bytes + 4 + group % 4;
    const auto factor = [&](int which) -> uint32_t {
      const uint8_t own = packed[4 * which];
      return group < 4 ? own & 63 : ((own >> 6) << 4) | ((packed[8] >> (4 * which)) & 15);
    };
    block.factors[group] = factor(0) | (factor(1) << 6);
    block.offset_factors |= (factor(1) >> 2) << (4 * group);
  }
  const uint8_t* nibbles = bytes + (kBits == 5 ? 48 : 16);
  for (int part = 0; part < 4; ++part)
    split_nibbles(nibbles + 32 * part, 32, &block.codes[64 * part]);
  for (int group = 0; kBits == 5 && group < 8; ++group) {
    for (int i = 0; i < 32; ++i) block.codes[32 * group + i] |= ((bytes[16 + i] >> group) & 1) << 4;
  }
}

/// Q6_K: the nibbles, the high two bits, a factor for each 16, and the scale.
void unpack_six_bits(const uint8_t* __restrict bytes, Unpacked& __restrict block) {
  for (int half = 0; half < 2; ++half) {
    uint8_t* codes = &block.codes[128 * half];
    split_nibbles(bytes + 64 * half, 64, codes);
    const uint8_t* high = bytes + 128 + 32 * half;
    for (int run = 0; run < 4; ++run) {
      for (int i = 0; i < 32; ++i) codes[32 * run + i] |= ((high[i] >> (2 * run)) & 3) << 4;
    }
  }
  std::memcpy(block.factors.data(), bytes + 192, 16);
  block.scale = word_at<uint16_t>(bytes + 208);
}

constexpr std::array kEncodings = std::to_array<Encoding>({
    {"F32", 0, 4, DType::F32},
    {"F16", 1, 2, DType::F16},
    {"BF16", 30, 2, DType::BF16},
    {"Q4_0", 2, 18, DType::U8, 32, 4, 8, false, Factors::None, unpack_small<4, false>},
    {"Q4_1", 3, 20, DType::U8, 32, 4, 0, true, Factors::None, unpack_small<4, true>},
    {"Q5_0", 6, 22, DType::U8, 32, 5, 16, false, Factors::None, unpack_small<5, false>},
    {"Q5_1", 7, 24, DType::U8, 32, 5, 0, true, Factors::None, unpack_small<5, true>},
    {"Q8_0", 8, 34, DType::U8, 32, 8, 128, false, Factors::None, unpack_bytes},
    {"Q4_K", 12, 144, DType::U8, 256, 4, 0, true, Factors::Pairs, unpack_pairs<4>},
    {"Q5_K", 13, 176, DType::U8, 256, 5, 0, true, Factors::Pairs, unpack_pairs<5>},
    {"Q6_K", 14, 210, DType::U8, 256, 6, 32, false, Factors::Signed, unpack_six_bits},
});

/// Deals `kBits` bits of each of `count` codes, from bit `kFirst` on, into words.
template <int kFirst, int kBits>
void deal(const uint8_t* __restrict codes, int64_t count, std::byte* __restrict words) {
  constexpr uint32_t kMask = 0x01010101U * ((1 << kBits) - 1);
  for (int64_t i = 0; i < count * kBits / 32; ++i) {
    uint32_t word = 0;
    for (int quad = 0; quad < 8 / kBits; ++quad) {
      const auto four = word_at<uint32_t>(codes + 32 / kBits * i + 4 * quad);
      word |= ((four >> kFirst) & kMask) << (kBits * quad);
    }
    std::memcpy(words + 4 * i, &word, sizeof word);
  }
}

int64_t factors_in_block(const Encoding& encoding) {
  if (encoding.factors == Factors::None) return 0;
  return encoding.block / (encoding.factors == Factors::Signed ? 16 : 32);
}

void store_block(const Encoding& encoding, const Unpacked& block, int64_t number,
                 const Planes& planes) {
  const auto store = [&](const Tensor& plane, const void* fields, int64_t bytes) {
    std::memcpy(plane.data + number * bytes, fields, bytes);
  };
  const uint8_t* codes = block.codes.data();
  const int64_t count = encoding.block;
  if (encoding.bits == 8) store(planes.codes, codes, count);
  if (encoding.bits < 8) deal<0, 4>(codes, count, planes.codes.data + number * count / 2);
  if (encoding.bits == 5) deal<4, 1>(codes, count, planes.high_bits.data + number * count / 8);
  if (encoding.bits == 6) deal<4, 2>(codes, count, planes.high_bits.data + number * count / 4);
  store(planes.scales, &block.scale, 2);
  if (encoding.has_offsets) store(planes.offsets, &block.offset, 2);
  if (encoding.factors != Factors::None)
    store(planes.factors, block.factors.data(), factors_in_block(encoding));
  if (encoding.factors == Factors::Pairs) store(planes.offset_factors, &block.offset_factors, 4);
}

}  // namespace

std::span<const Encoding> encodings() { return kEncodings; }

Planes split_into_planes(const Encoding& encoding, const std::vector<int64_t>& shape,
                         const Bytes& bytes) {
  const auto plane = [&](DType dtype, int64_t for_each_block) {
    std::vector<int64_t> own = shape;
    own.back() = shape.back() / encoding.block * for_each_block;
    return Tensor::allocate(dtype, own);
  };
  const int64_t low_bits = encoding.bits == 8 ? 8 : 4;
  const Planes planes{plane(DType::U8, encoding.block * low_bits / 8),
                      plane(DType::U8, encoding.block * (encoding.bits - low_bits) / 8),
                      plane(DType::F16, 1),
                      plane(DType::F16, encoding.has_offsets ? 1 : 0),
                      plane(encoding.factors == Factors::Signed ? DType::I8 : DType::U8,
                            factors_in_block(encoding)),
                      plane(DType::U32, encoding.factors == Factors::Pairs ? 1 : 0)};
  const int64_t count = planes.scales.element_count();
  const int64_t for_task = kBytesForTask / encoding.block_bytes;
  const auto* blocks = reinterpret_cast<const uint8_t*>(bytes.view.data());
  in_parallel(ceil_divide(count, for_task), 1, [&](size_t task) {
    const int64_t first = static_cast<int64_t>(task) * for_task;
    Unpacked block{};
    for (int64_t number = first; number < std::min(first + for_task, count); ++number) {
      encoding.unpack(blocks + number * encoding.block_bytes, block);
      store_block(encoding, block, number, planes);
    }
  });
  evict_file_pages(bytes.owner);
  return planes;
}

}  // namespace insitu::decoders
