#include "ops/attention.h"
#include "ops/block.h"
#include "ops/convolution.h"
#include "ops/determinant.h"
#include "ops/elementwise.h"
#include "ops/grid_sample.h"
#include "ops/indexing.h"
#include "ops/linear_algebra.h"
#include "ops/movement.h"
#include "ops/normalization.h"
#include "ops/pooling.h"
#include "ops/reduction.h"
#include "ops/sorting.h"
#include "tape/item.h"

namespace insitu::tape {
namespace {

using Table = std::map<std::string_view, Function>;

/// Axes, write, body, pairs of an axis and its position, and the sequential axes.
Piece piece_of(const Item& a) {
  Piece piece{a[0].indices(), a[1].indices(), a[2].scalar()};
  for (const Item& pair : a[3].list()) piece.lookups.push_back({pair[0].index(), pair[1].scalar()});
  for (const int64_t axis : a[4].integers()) piece.sequential.push_back(axis);
  return piece;
}

ops::Window window_of(const Item& a) {
  return {a[0].integers(), a[1].integers(), a[2].indices(), a[3].indices()};
}

ops::Pool pool_of(const Item& a) { return {a[0].indices(), window_of(a[1]), a[2].flag()}; }

ops::Norm norm_of(const Item& a) {
  return {a[0].optional_value(), a[1].optional_value(), a[2].real()};
}

ops::Over over_of(const Item& a) { return {a[0].integers(), a[1].flag()}; }

// An entry of the table, in which `b` is the builder and `a` the arguments.
#define ENTRY(name, ...) \
  {name, []([[maybe_unused]] Builder& b, const Item& a) -> Item { return __VA_ARGS__; }}

Item assemble_pieces(Builder& builder, const Item& a) {
  std::vector<Piece> pieces;
  for (const Item& piece : a[2].list()) pieces.push_back(piece_of(piece));
  return builder.assemble({a[0].dtype(), a[1].indices()}, std::move(pieces));
}

Item require_at_most(Builder& builder, const Item& a) {
  builder.require_at_most(a[0].index(), a[1].index(), a[2].text());
  return {};
}

Item require_equal(Builder& builder, const Item& a) {
  builder.require_equal(a[0].index(), a[1].index(), a[2].text());
  return {};
}

Item name_value(Builder& builder, const Item& a) {
  builder.set_name(a[0].value(), a[1].text());
  return {};
}

Item attend(Builder& builder, const Item& a) {
  ops::Attention options{.mask = a[3].optional_value(), .zero_masked_rows = true};
  if (!a[4].is_nothing()) options.scale = a[4].real();
  if (a[5].flag()) options.causal_offset = 0;
  return ops::attention(builder, a[0].value(), a[1].value(), a[2].value(), options).result;
}

Item normalize_layer(Builder& builder, const Item& a) {
  const ops::Normalized y = ops::layer_norm(builder, a[0].value(), a[1].integers(), norm_of(a[2]));
  return ValueIds{y.result, y.mean, y.inverse_deviation};
}

Item take_top(Builder& builder, const Item& a) {
  return ops::top_k(builder, a[0].value(), a[1].index(), a[2].integer(), a[3].flag()).indices;
}

Table builder_functions() {
  return {
      ENTRY("item", a[0][a[1].integer()]),
      ENTRY("axis", Index::axis(a[0].index())),
      ENTRY("+", a[0].index() + a[1].index()),
      ENTRY("-", a[0].index() - a[1].index()),
      ENTRY("*", a[0].index() * a[1].index()),
      ENTRY("//", floor_div(a[0].index(), a[1].index())),
      ENTRY("mod", mod(a[0].index(), a[1].index())),
      ENTRY("min", min(a[0].index(), a[1].index())),
      ENTRY("max", max(a[0].index(), a[1].index())),
      ENTRY("extent", b.shape(a[0].value()).at(a[1].integer())),
      ENTRY("bind_size", b.bind_size(a[0].value())),
      {"require_at_most", require_at_most},
      {"require_equal", require_equal},

      ENTRY("number", number(a[0].dtype(), a[1].real())),
      ENTRY("integer", integer(a[0].dtype(), a[1].integer())),
      ENTRY("identity", identity(a[0].op(), a[1].dtype())),
      ENTRY("index", index_value(a[0].index())),
      ENTRY("at", b.at(a[0].value(), a[1].indices())),
      ENTRY("so_far", load(Source::result(), a[0].dtype(), a[1].indices())),
      ENTRY("lookup", Scalar({.op = ScalarOp::Lookup,
                              .dtype = a[2].scalar().dtype(),
                              .args = {a[1].scalar(), a[2].scalar()},
                              .indices = {a[0].index()}})),
      ENTRY("fold", Scalar({.op = ScalarOp::Reduce,
                            .dtype = a[2].scalar().dtype(),
                            .args = {a[2].scalar()},
                            .indices = a[1].indices(),
                            .reducer = a[0].op()})),
      ENTRY("select", select(a[0].scalar(), a[1].scalar(), a[2].scalar())),
      ENTRY("guard", guard(a[0].scalar(), a[1].scalar(), a[2].scalar())),
      ENTRY("cast", cast(a[0].dtype(), a[1].scalar())),
      ENTRY("bitcast", bitcast(a[0].dtype(), a[1].scalar())),
      ENTRY("unary", unary(a[0].op(), a[1].scalar())),
      ENTRY("binary", binary(a[0].op(), a[1].scalar(), a[2].scalar())),

      ENTRY("input", b.input(a[0].text(), {a[1].dtype(), a[2].indices()})),
      {"assemble", assemble_pieces},
      {"name", name_value},
  };
}

Table operator_functions() {
  using namespace ops;
  return {
      ENTRY("sigmoid", sigmoid(a[0].scalar())),
      ENTRY("silu", silu(a[0].scalar())),
      ENTRY("gelu", gelu(a[0].scalar())),
      ENTRY("gelu_tanh", gelu_tanh(a[0].scalar())),
      ENTRY("floor_quotient", floor_quotient(a[0].scalar(), a[1].scalar())),
      ENTRY("floor_mod", floor_mod(a[0].scalar(), a[1].scalar())),
      ENTRY("from_end", from_end(a[0].scalar(), a[1].index())),

      ENTRY("restate_shape",
            restate_shape(b, a[0].value(), a[1].indices(), "the result's size is as traced")),
      ENTRY("reshape", reshape(b, a[0].value(), a[1].indices())),
      ENTRY("view_bytes", view_bytes(b, a[0].value(), {a[1].dtype(), a[2].indices()}, 0)),
      ENTRY("concat", concat(b, a[0].values(), a[1].integer())),
      ENTRY("tile", tile(b, a[0].value(), a[1].indices())),
      ENTRY("pad", pad(b, a[0].value(),
                       {a[1].indices(), a[2].indices(), PadMode::Constant, a[3].scalar()})),
      ENTRY("nonzero", nonzero(b, a[0].value())),
      ENTRY("matmul", matmul(b, a[0].value(), a[1].value(), {.transpose_b = a[2].flag()})),
      ENTRY("determinant", determinant(b, a[0].value())),
      {"attention", attend},
      ENTRY("convolution",
            convolution(b, a[0].value(), a[1].value(), {window_of(a[2]), a[3].integer()})),
      ENTRY("transposed_convolution", transposed_convolution(b, a[0].value(), a[1].value(),
                                                             {window_of(a[2]), a[3].integer()})),
      ENTRY("max_pool", max_pool(b, a[0].value(), pool_of(a[1]))),
      ENTRY("sum_pool", sum_pool(b, a[0].value(), pool_of(a[1]))),
      ENTRY("average_pool", average_pool(b, a[0].value(), pool_of(a[1]), a[2].flag())),
      ENTRY("adaptive_average_pool", adaptive_average_pool(b, a[0].value(), a[1].indices())),
      ENTRY("grid_sample", grid_sample(b, a[0].value(), a[1].value(),
                                       {static_cast<Interpolation>(a[2].integer()),
                                        static_cast<Outside>(a[3].integer()), a[4].flag()})),
      ENTRY("softmax", softmax(b, a[0].value(), a[1].integers())),
      ENTRY("log_softmax", log_softmax(b, a[0].value(), a[1].integers())),
      {"layer_norm", normalize_layer},
      ENTRY("rms_norm", rms_norm(b, a[0].value(), a[1].integers(), norm_of(a[2]))),
      ENTRY("batch_norm",
            batch_norm(b, a[0].value(), a[1].value(), a[2].value(), 1, norm_of(a[3]))),
      ENTRY("group_norm",
            group_norm(b, a[0].value(), a[1].integer(), 1, a[2].integers(), norm_of(a[3]))),
      ENTRY("reduce", reduce(b, a[0].op(), a[1].value(), over_of(a[2]))),
      ENTRY("mean", mean(b, a[0].value(), over_of(a[1]))),
      ENTRY("log_sum_exp", log_sum_exp(b, a[0].value(), over_of(a[1]))),
      ENTRY("arg_extreme", arg_extreme(b, a[0].op(), a[1].value(), {a[2].integer(), a[3].flag()})),
      ENTRY("cumulative", cumulative(b, a[0].op(), a[1].value(), {a[2].integer()})),
      ENTRY("argsort", argsort(b, a[0].value(), a[1].integer(), a[2].flag())),
      {"top_k", take_top},
  };
}

#undef ENTRY

}  // namespace

const Table& functions() {
  static const Table all = [] {
    Table table = builder_functions();
    table.merge(operator_functions());
    return table;
  }();
  return all;
}

}  // namespace insitu::tape
