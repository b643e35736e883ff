#include "tvm/possible_views.h"

#include <algorithm>
#include <numeric>

namespace insitu::tvm {
namespace {

/// A chain of strided views adds a home at each step; past this many, precision is given up.
constexpr size_t kMaxHomes = 8;

Indices strides_when_dense(const TensorType& type) { return dense_strides(type.dtype, type.shape); }

bool is_dense(const Home& home, const TensorType& type) {
  const Indices dense = strides_when_dense(type);
  for (size_t d = 0; home.is_exact && d < dense.size(); ++d) {
    if (type.shape[d] != 1 && home.strides[d] != dense[d]) return false;
  }
  return home.is_exact;
}

/// In bytes, at the sample sizes.
struct Fit {
  int64_t offset = 0;
  std::vector<int64_t> strides;
};

/// The only strides that could describe a move, or nothing if a sample shows that none do.
std::optional<Fit> fit_strides(const Move& move, const TensorType& source, const Home& home) {
  std::vector<int64_t> positions;
  for (const Move::Sample& sample : move.samples) {
    const std::optional<Index> position = position_in(home, source, sample.load);
    if (!position) return {};
    positions.push_back(at_sample_sizes(*position));
  }
  Fit fit{positions[0]};
  for (size_t d = 0; d < move.samples[0].element.size(); ++d)
    fit.strides.push_back(positions[1 + d] - fit.offset);
  for (size_t i = 0; i < positions.size(); ++i) {
    const std::vector<int64_t>& element = move.samples[i].element;
    if (positions[i] !=
        std::inner_product(element.begin(), element.end(), fit.strides.begin(), fit.offset))
      return {};
  }
  return fit;
}

bool is_dense(const Fit& fit, const TensorType& type) {
  const Indices dense = strides_when_dense(type);
  for (size_t d = 0; d < dense.size(); ++d) {
    if (type.shape[d] != 1 && fit.strides[d] != at_sample_sizes(dense[d])) return false;
  }
  return true;
}

bool is_constant(const Indices& indices) {
  return std::all_of(indices.begin(), indices.end(),
                     [](const Index& index) { return index.is_constant(); });
}

/// Where the result is if it is a view of a source in `home`, or nothing if it cannot be one.
std::optional<Home> view_in(const Graph& graph, const Node& node, const Move& move,
                            const Home& home) {
  const TensorType& source = graph.type(move.source);
  const TensorType& result = graph.type(node.results[0]);
  const auto position = move.load ? position_in(home, source, move.load) : std::nullopt;
  if (const auto affine =
          position ? as_affine(*position, node.kernel()->pieces[0].axes) : std::nullopt)
    return Home{home.owner, affine->offset, affine->strides};

  Home somewhere{.owner = home.owner, .is_exact = false, .may_repeat = true};
  const Home dense = own_home(graph, move.source);
  const auto plain = move.samples.empty() ? std::nullopt : fit_strides(move, source, dense);
  const bool is_reshape = plain && plain->offset == 0 && is_dense(*plain, result);
  if (is_reshape || !move.may_repeat)
    somewhere.may_repeat = home.is_exact ? !is_dense(home, source) : home.may_repeat;
  if (!home.is_exact || move.samples.empty()) return somewhere;

  const std::optional<Fit> fit = fit_strides(move, source, home);
  if (!fit) return {};
  if (is_constant(source.shape) && is_constant(result.shape) && is_constant(home.strides) &&
      home.offset.is_constant() && sizes_of(*node.kernel()).empty()) {
    return Home{home.owner, fit->offset, Indices(fit->strides.begin(), fit->strides.end())};
  }
  if (is_reshape && is_dense(home, source))
    return Home{home.owner, home.offset, strides_when_dense(result)};
  return somewhere;
}

}  // namespace

Home own_home(const Graph& graph, ValueId value) {
  return {value, 0, strides_when_dense(graph.type(value))};
}

std::optional<Index> position_in(const Home& home, const TensorType& source, const Scalar& load) {
  if (!home.is_exact) return {};
  if (load->op == ScalarOp::Load) return home.offset + dot(load->indices, home.strides);
  return is_dense(home, source) ? std::optional(home.offset + load->indices[0]) : std::nullopt;
}

Homes homes_of_result(const Graph& graph, const Node& node, const std::vector<Move>& moves,
                      const IdVector<ValueId, Homes>& known) {
  const TensorType& type = graph.type(node.results[0]);
  Homes homes;
  for (const Move& move : moves) {
    for (const Home& home : known[move.source]) {
      std::optional<Home> view = view_in(graph, node, move, home);
      if (view && homes.size() >= kMaxHomes)
        view = Home{.owner = home.owner, .is_exact = false, .may_repeat = true};
      if (view && std::count(homes.begin(), homes.end(), *view) == 0) homes.push_back(*view);
    }
  }
  // As a real copy it is dense, which allows views that its other homes would not.
  if (std::none_of(homes.begin(), homes.end(),
                   [&](const Home& home) { return is_dense(home, type); }))
    homes.push_back(own_home(graph, node.results[0]));
  return homes;
}

ByteSet bytes_touched(const Graph& graph, const Home& home, const TensorType& type,
                      const std::optional<Index>& position, int64_t width) {
  if (!home.is_exact) return make_byte_set(0, graph.type(home.owner).byte_count(), {});
  Indices axes;
  if (position) collect_axes(*position, axes);
  if (const auto plain = position ? as_affine(*position, axes) : std::nullopt) {
    return make_byte_set(plain->offset, width, extents_of(axes), plain->strides);
  }
  return make_byte_set(home.offset, size_of(type.dtype), type.shape, home.strides);
}

}  // namespace insitu::tvm
