#pragma once

#include <map>
#include <optional>

#include "transform/cpu/toom_cook.h"
#include "transform/expressions.h"
#include "transform/optimize.h"

/// Which convolutions take Winograd's form, on which tiles, and whose weights are stored in it.
namespace insitu::winograd_choice {

constexpr int64_t kTaps = 3;

/// sum(data[n, h + r, w + s, c] * weights[...]) over r, s and c, for each n, h, w and o.
struct Convolution {
  Contraction contraction;
  Index batch, row, column, output;
  int64_t inputs = 0;
  int64_t outputs = 0;

  bool is_integer() const { return contraction.sum.dtype() == DType::I32; }
};

std::optional<Convolution> find_convolution(const Editor& editor, const Node& node);

/// [row, column, input, output].
Tensor gather_taps(Editor& editor, const Convolution& found, DType dtype);

/// Integer transforms give a multiple of each sum, modulo 2^32. An odd factor can be undone, but
/// each factor of 2 costs a bit.
int lost_bits(const toom_cook::Transforms& transforms);

/// Where the transformed weights are.
enum class Weights : uint8_t {
  Stored,      ///< In the model.
  InScratch,   ///< Each call transforms the taps a panel at a time, for many tiles to share.
  InRegisters  ///< Each register tile transforms the taps as it loads them, and stores nothing.
};

/// A way to compute one convolution, with the multiply-adds that it takes and saves, and the bytes
/// that it adds.
struct Choice {
  int64_t size = 1;  ///< Of a tile.
  Weights weights = Weights::InScratch;
  double cost = 0;
  double saved = 0;
  double bytes = 0;
};

/// For each convolution's result. It spends the budget of bytes a step at a time, on whatever saves
/// the most for each byte.
std::map<ValueId, Choice> choose_sizes(Editor& editor, const OptimizeOptions& optimize);

}  // namespace insitu::winograd_choice
