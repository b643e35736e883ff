#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <map>

#include "support/arithmetic.h"
#include "support/parallel.h"
#include "transform/expressions.h"
#include "transform/passes.h"

namespace insitu::passes {
namespace {

/// How many weights share a scale.
constexpr int64_t kRoundedBlock = 32;
constexpr size_t kRowsForThread = 64;
/// A table of rotary angles has at most this many columns.
constexpr int64_t kWidestAngles = 256;

float float_at(const Tensor& tensor, int64_t offset) {
  if (tensor.dtype == DType::F32) {
    float value = 0;
    std::memcpy(&value, tensor.data + offset, sizeof value);
    return value;
  }
  uint16_t bits = 0;
  std::memcpy(&bits, tensor.data + offset, sizeof bits);
  return static_cast<float>(decode_float(bits, tensor.dtype));
}

uint16_t nearest_bfloat16(float value) {
  auto bits = std::bit_cast<uint32_t>(value);
  if (std::isnan(value)) return (bits >> 16) | 0x40;
  return (bits + 0x7fff + ((bits >> 16) & 1)) >> 16;
}

/// The sines or the cosines of positions, which are all alike at position 0, and no embeddings.
bool holds_angles(const Tensor& table) {
  return table.shape[1] <= kWidestAngles && std::memcmp(table.data, table.data + table.strides[1],
                                                        table.strides[0] - table.strides[1]) == 0;
}

/// Rows of codes, each along the dimension `depth` of a matrix, and scales[block, row].
struct RoundedMatrix {
  Tensor codes;
  Tensor scales;
};

/// Each block's largest weight takes the lowest code, since that is the one furthest from zero.
std::optional<RoundedMatrix> round_matrix(const Tensor& matrix, size_t depth, int64_t bits) {
  int64_t rows = matrix.shape[1 - depth];
  int64_t length = matrix.shape[depth];
  int64_t blocks = ceil_divide(length, kRoundedBlock);
  RoundedMatrix rounded{Tensor::allocate(DType::U8, {rows, ceil_divide(length * bits, 8)}),
                        Tensor::allocate(DType::BF16, {blocks, rows})};
  std::memset(rounded.codes.data, 0, rounded.codes.byte_count());
  auto half = static_cast<float>(1 << (bits - 1));
  std::vector<int> is_finite(rows, 1);
  in_parallel(rows, kRowsForThread, [&](size_t number) {
    auto row = static_cast<int64_t>(number);
    auto* codes = reinterpret_cast<uint8_t*>(rounded.codes.data + row * rounded.codes.strides[0]);
    for (int64_t block = 0; block < blocks; ++block) {
      int64_t first = block * kRoundedBlock;
      int64_t count = std::min(kRoundedBlock, length - first);
      std::array<float, kRoundedBlock> weights{};
      float largest = 0;
      for (int64_t i = 0; i < count; ++i) {
        weights[i] =
            float_at(matrix, row * matrix.strides[1 - depth] + (first + i) * matrix.strides[depth]);
        if (!std::isfinite(weights[i])) is_finite[row] = 0;
        if (std::abs(weights[i]) > std::abs(largest)) largest = weights[i];
      }
      if (is_finite[row] == 0) return;
      uint16_t scale = nearest_bfloat16(largest / -half);
      std::memcpy(rounded.scales.data + 2 * (block * rows + row), &scale, sizeof scale);
      auto step = std::bit_cast<float>(uint32_t{scale} << 16);
      for (int64_t i = 0; i < count; ++i) {
        float steps = step == 0 ? 0 : std::clamp(weights[i] / step, -half, half - 1);
        auto code = static_cast<int>(steps + half + 0.5F);  // NOLINT(bugprone-incorrect-roundings)
        // A byte holds its signed number, and a nibble that plus 8.
        int64_t bit = (first + i) * bits;
        codes[bit / 8] |= (bits == 8 ? code ^ 0x80 : code) << (bit % 8);
      }
    }
  });
  if (bits == 8) rounded.codes.dtype = DType::I8;
  return std::ranges::count(is_finite, 0) == 0 ? std::optional(rounded) : std::nullopt;
}

class WeightRounder {
 public:
  WeightRounder(Graph& graph, const OptimizeOptions& options) : editor_(graph), options_(options) {}

  void run() {
    for_each_node(editor_.graph().body, [&](const Node& node) { study(node); });
    std::vector<Node> nodes;
    for (const auto& [value, use] : uses_) {
      Indices axes = make_axes(editor_.type(value).shape);
      Scalar body =
          options_.weight_bits != 0 && use.depth ? in_blocks(value, *use.depth, axes) : Scalar();
      if (!body && use.multiplied && options_.precision == DType::BF16 &&
          editor_.type(value).dtype == DType::F32)
        body = in_bfloat16(value, axes);
      if (!body) continue;
      editor_.graph().values[value].constant.reset();
      const TensorType& type = editor_.type(value);
      Kernel kernel{.result = type, .pieces = {{axes, axes, cast(type.dtype, body)}}};
      nodes.push_back({.op = kernel, .results = {value}, .label = use.label, .place = use.place});
      editor_.update_operands(nodes.back());
    }
    std::vector<Node>& body = editor_.graph().body.nodes;
    body.insert(body.begin(), nodes.begin(), nodes.end());
    editor_.finish();
  }

 private:
  struct Use {
    std::string label;
    Place place;
    bool multiplied = false;
    std::optional<size_t> depth;  ///< Of a matrix: the dimension that its blocks run along.
  };

  const Tensor* weights_of(const Scalar& load) {
    const auto& tensor = editor_.graph().values[value_read(load)].constant;
    bool suits = tensor && load->op == ScalarOp::Load && !editor_.is_pinned(value_read(load)) &&
                 is_float(tensor->dtype) && tensor->dtype != DType::F64 &&
                 tensor->element_count() > 0;
    return suits ? &*tensor : nullptr;
  }

  Use& use_of(const Scalar& load, const Node& node) {
    return uses_.try_emplace(value_read(load), Use{node.label, node.place}).first->second;
  }

  void study(const Node& node) {
    const Piece* piece = plain_piece(node);
    if (piece == nullptr) return;
    if (auto contraction = find_contraction(editor_, *piece)) {
      const Scalar& load = contraction->shared;
      const Tensor* tensor = weights_of(load);
      if (tensor == nullptr) return;
      Use& use = use_of(load, node);
      use.multiplied = true;
      const Indices& steps = contraction->sum->indices;
      for (size_t d = 0; d < 2 && tensor->shape.size() == 2 && steps.size() == 1; ++d) {
        if (load->indices[d] == steps[0] && tensor->shape[d] >= kRoundedBlock) use.depth = d;
      }
      return;
    }
    visit(piece->body, [&](const Scalar& lookup) {
      if (lookup->op != ScalarOp::Lookup) return;
      for (const Read& read : reads_in(lookup->args[1])) {
        const Tensor* table = weights_of(read.load);
        if (table != nullptr && table->shape.size() == 2 && table->shape[1] >= kRoundedBlock &&
            read.load->indices[0] == lookup->indices[0] && !holds_angles(*table))
          use_of(read.load, node).depth = use_of(read.load, node).depth.value_or(1);
      }
    });
  }

  Scalar constant_at(ValueId origin, const char* suffix, const Tensor& tensor, const Indices& at) {
    TensorType type{tensor.dtype, {tensor.shape.begin(), tensor.shape.end()}};
    std::string name = editor_.graph().values[origin].name + suffix;
    return editor_.at(editor_.add_value(name, type, tensor), at);
  }

  Scalar in_bfloat16(ValueId value, const Indices& axes) {
    Tensor wide = *editor_.graph().values[value].constant;
    Tensor narrow = Tensor::allocate(DType::BF16, wide.shape);
    auto* halves = reinterpret_cast<uint16_t*>(narrow.data);
    for (int64_t i = 0, count = wide.element_count(); i < count; ++i)
      halves[i] = nearest_bfloat16(float_at(wide, 4 * i));
    return constant_at(value, ".bfloat16", narrow, axes);
  }

  Scalar in_blocks(ValueId value, size_t depth, const Indices& axes) {
    auto rounded =
        round_matrix(*editor_.graph().values[value].constant, depth, options_.weight_bits);
    if (!rounded) return {};
    const Index& row = axes[1 - depth];
    const Index& step = axes[depth];
    bool has_nibbles = options_.weight_bits == 4;
    Scalar code = cast(DType::I32, constant_at(value, ".codes", rounded->codes,
                                               {row, has_nibbles ? floor_div(step, 2) : step}));
    if (has_nibbles) {
      Scalar shift = cast(DType::I32, index_value(4 * mod(step, 2)));
      code = (binary(ScalarOp::ShiftRight, code, shift) & integer(DType::I32, 15)) -
             integer(DType::I32, 8);
    }
    Scalar scale =
        constant_at(value, ".scales", rounded->scales, {floor_div(step, kRoundedBlock), row});
    return cast(DType::F32, code) * cast(DType::F32, scale);
  }

  Editor editor_;
  const OptimizeOptions& options_;
  std::map<ValueId, Use> uses_;
};

}  // namespace

void round_weights(Graph& graph, const OptimizeOptions& options) {
  if (options.weight_bits != 0 || options.precision != DType::F32)
    WeightRounder(graph, options).run();
}

}  // namespace insitu::passes
