#pragma once

#include <span>
#include <string_view>

#include "runtime/tensor.h"
#include "support/file.h"

namespace insitu::decoders {

/// How a file stores the weights of one tensor: as plain floats, or in blocks of codes. Then
///
///   weight = (code - zero) * scale * factor - offset * offset_factor
///
/// where a block has one scale and perhaps one offset, and each of its groups may have factors.
struct Encoding {
  enum class Factors : uint8_t {
    None,
    Signed,  ///< Each 16 weights have a signed byte.
    Pairs,   ///< Each 32 weights have six bits for the scale, and six for the offset.
  };
  /// One block, with a byte for each code.
  struct Block;

  std::string_view name;
  uint32_t gguf_type = 0;
  int64_t block_bytes = 0;
  DType dtype = DType::U8;  ///< Of plain floats.
  int64_t block = 1;        ///< How many weights a block has.
  int64_t bits = 0;         ///< Of a code.
  int64_t zero = 0;
  bool has_offsets = false;
  Factors factors = Factors::None;
  void (*unpack)(const uint8_t* bytes, Block& block) = nullptr;

  bool has_blocks() const { return block > 1; }
};

std::span<const Encoding> encodings();

/// The same bits as a file's blocks hold, with each kind of field in a tensor of its own. Each has
/// the weights' shape, but for its last dimension. Those that the encoding lacks have no elements.
///
/// Codes of fewer than eight bits are dealt into 32-bit words, so that a shift and a mask give four
/// neighbours at once, as a dot product takes them. With b bits, code i is in byte i % 4 of word
/// i / (32 / b), from bit b * (i / 4 % (8 / b)) on.
struct Planes {
  Tensor codes;      ///< Whole bytes, or else the lowest four bits of each code.
  Tensor high_bits;  ///< The rest of five or six bits.
  Tensor scales;     ///< These two are float16.
  Tensor offsets;
  /// A byte for each group. Of a pair, it has the scale's factor and, above that, the lowest two
  /// bits of the offset's.
  Tensor factors;
  Tensor offset_factors;  ///< A uint32 for each block, with the other four bits for each group.
};

/// `bytes` are the blocks of a tensor of this shape.
Planes split_into_planes(const Encoding& encoding, const std::vector<int64_t>& shape,
                         const Bytes& bytes);

}  // namespace insitu::decoders
