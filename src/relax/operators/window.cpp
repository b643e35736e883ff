// Convolution and pooling, in one to three dimensions and any layout.

#include "ops/convolution.h"
#include "ops/pooling.h"
#include "relax/operator_table.h"
#include "relax/operators/layout.h"

namespace insitu::relax {
namespace {

/// An argument with an entry for each spatial dimension. One entry stands for all.
template <typename Entry>
std::vector<Entry> per_dimension(const Arguments& a, std::string_view name, std::vector<Entry> list,
                                 size_t rank) {
  if (list.size() == 1) list.resize(rank, Entry(list[0]));
  if (list.size() != rank) a.reject(name, fmt::format("one number or {}", rank));
  return list;
}

ops::Window window_argument(const Arguments& a, size_t rank) {
  Indices padding = a.sizes("padding");
  if (padding.size() != 2 * rank) {
    padding = per_dimension(a, "padding", padding, rank);
    padding = ops::joined(padding, padding);
  }
  return {per_dimension(a, "strides", a.integers("strides"), rank),
          per_dimension(a, "dilation", a.integers("dilation"), rank),
          ops::sublist(padding, 0, rank), ops::sublist(padding, rank, 2 * rank)};
}

/// Runs `work` on the data in the standard layout, and puts its result in the layout asked for.
ValueId in_standard_layout(Builder& b, const Arguments& a, std::string_view parameter, size_t rank,
                           const std::function<ValueId(ValueId)>& work) {
  const std::string standard = "NC" + spatial_letters(rank);
  const std::string& layout = a.text(parameter);
  const ValueId result = work(from_layout(b, a.tensor("data"), layout, standard));
  const bool changes = a.has("out_layout") && !a.text("out_layout").empty();
  return to_layout(b, result, changes ? a.text("out_layout") : layout, standard);
}

ValueId convolve(Builder& b, const Arguments& a, size_t rank, bool transposed) {
  ops::Convolution options{window_argument(a, rank), a.integer("groups"),
                           a.optional_dtype("out_dtype")};
  const ValueId weight = from_layout(b, a.tensor("weight"), a.text("kernel_layout"),
                                     (transposed ? "IO" : "OI") + spatial_letters(rank));
  return in_standard_layout(b, a, "data_layout", rank, [&](ValueId x) {
    if (!transposed) return ops::convolution(b, x, weight, options);
    const Indices extra = per_dimension(a, "output_padding", a.sizes("output_padding"), rank);
    for (size_t d = 0; d < rank; ++d)
      options.window.pad_after[d] = options.window.pad_after[d] - extra[d];
    return ops::transposed_convolution(b, x, weight, options);
  });
}

ValueId pool_windows(Builder& b, const Arguments& a, size_t rank, bool average) {
  const ops::Pool pool{per_dimension(a, "pool_size", a.sizes("pool_size"), rank),
                       window_argument(a, rank), a.flag("ceil_mode")};
  return in_standard_layout(b, a, "layout", rank, [&](ValueId x) {
    return average ? ops::average_pool(b, x, pool, a.flag("count_include_pad"))
                   : ops::max_pool(b, x, pool);
  });
}

ValueId pool_adaptively(Builder& b, const Arguments& a, size_t rank) {
  return in_standard_layout(b, a, "layout", rank, [&](ValueId x) {
    return ops::adaptive_average_pool(
        b, x,
        a.has("output_size") ? per_dimension(a, "output_size", a.sizes("output_size"), rank)
                             : ops::spatial(b.shape(x)));
  });
}

void add_convolution(OperatorTable& table, size_t rank, bool transposed) {
  const std::string signature = fmt::format(
      "nn.conv{0}d{1}(data, weight, strides=1, padding=0, {2}dilation=1, groups=1, "
      "data_layout='NC{3}', kernel_layout='{4}{3}', out_layout=None, out_dtype=None)",
      rank, transposed ? "_transpose" : "", transposed ? "output_padding=0, " : "",
      spatial_letters(rank), transposed ? "IO" : "OI");
  table.add(signature,
            [=](Builder& b, const Arguments& a) { return convolve(b, a, rank, transposed); });
}

void add_pool(OperatorTable& table, size_t rank, bool average) {
  const bool counts_padding = average && rank != 2;  // TVM's default differs by rank.
  const std::string signature = fmt::format(
      "nn.{}_pool{}d(data, pool_size=1, strides=1, padding=0, dilation=1, ceil_mode=False, "
      "count_include_pad={}, layout='NC{}', out_layout=None)",
      average ? "avg" : "max", rank, counts_padding ? "True" : "False", spatial_letters(rank));
  table.add(signature,
            [=](Builder& b, const Arguments& a) { return pool_windows(b, a, rank, average); });
}

}  // namespace

void add_window_operators(OperatorTable& table) {
  for (size_t rank = 1; rank <= 3; ++rank) {
    for (const bool variant : {false, true}) {
      add_convolution(table, rank, variant);
      add_pool(table, rank, variant);
    }
    table.add(fmt::format(
                  "nn.adaptive_avg_pool{}d(data, output_size=None, layout='NC{}', out_layout=None)",
                  rank, spatial_letters(rank)),
              [rank](Builder& b, const Arguments& a) { return pool_adaptively(b, a, rank); });
  }
}

}  // namespace insitu::relax
