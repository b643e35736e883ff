#include "ops/heads.h"

#include "ops/formulas.h"
#include "ops/movement.h"

namespace insitu::ops {

ValueId split_heads(Builder& builder, ValueId x, const Index& heads) {
  require_rank(builder, x, 3, "a tensor to split into heads");
  const Indices& shape = builder.shape(x);
  builder.require_equal(mod(shape[2], heads), 0, "the last dimension must hold whole heads");
  const Indices split = {shape[0], shape[1], heads, floor_div(shape[2], heads)};
  return permute(builder, reshape(builder, x, split), {0, 2, 1, 3});
}

ValueId merge_heads(Builder& builder, ValueId x) {
  const Indices& shape = builder.shape(x);
  return reshape(builder, permute(builder, x, {0, 2, 1, 3}),
                 {shape[0], shape[2], shape[1] * shape[3]});
}

ValueId rotate_pairs(Builder& builder, ValueId x, ValueId cosines, ValueId sines,
                     bool interleaved) {
  require_same_dtype(builder, {x, cosines, sines});
  const Indices& shape = builder.shape(x);
  const Index pairs = builder.shape(cosines).back();
  builder.require_at_most(pairs * 2, shape[3], "the rotated depth must fit in a head");
  for (const ValueId table : {cosines, sines}) {
    require_broadcast(builder, builder.shape(table), {shape[0], shape[2], pairs});
  }
  std::vector<Piece> pieces;
  for (const int member : {0, 1}) {
    const Indices i = make_axes(replaced(shape, 3, pairs));
    const auto place = [&](int which) {
      return replaced(i, 3, interleaved ? i[3] * 2 + which : i[3] + pairs * which);
    };
    const auto angle = [&](ValueId table) {
      return widen(broadcast_at(builder, table, removed(i, 1)));
    };
    const Scalar own = widen(builder.at(x, place(member))) * angle(cosines);
    const Scalar other = widen(builder.at(x, place(1 - member))) * angle(sines);
    pieces.push_back(
        {i, place(member), cast(builder.dtype(x), member == 0 ? own - other : own + other)});
  }
  const Indices i = make_axes(replaced(shape, 3, shape[3] - pairs * 2));
  const Indices rest = replaced(i, 3, i[3] + pairs * 2);
  pieces.push_back({i, rest, builder.at(x, rest)});
  return builder.assemble(builder.type(x), std::move(pieces));
}

}  // namespace insitu::ops
