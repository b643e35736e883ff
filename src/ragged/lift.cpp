#include "ragged/lift.h"

#include <algorithm>
#include <set>

namespace insitu {
namespace {

bool has_sizes(const Index& index) {
  Indices sizes;
  collect_sizes(index, sizes);
  return !sizes.empty();
}

/// Those of `all` that stand at a dimension which does not choose the row, after `row`.
Indices within_row(const Index& row, const Indices& all, const Join::Split& split) {
  Indices kept = {row};
  for (size_t d = 0; d < all.size(); ++d) {
    if (!split.row_indices[d]) kept.push_back(all[d]);
  }
  return kept;
}

class Lifter {
 public:
  Lifter(const Kernel& kernel, const std::vector<bool>& is_fixed)
      : kernel_(kernel), is_fixed_(is_fixed) {
    join_.operands.resize(kernel.operands.size());
    join_.stages.resize(kernel.locals.size());
    for (const Index& axis : kernel.pieces[0].axes) {
      const bool is_row = !axis.extent().is_constant();
      if (is_row) join_.rows.push_back(axis);
      join_.result.row_indices.push_back(is_row ? std::optional(axis) : std::nullopt);
    }
  }

  std::variant<Join, JoinRefusal> lift() {
    // A stage's rows follow from its readers, which come after it.
    split_loads(kernel_.pieces[0].axes, kernel_.pieces[0].body, join_.result);
    for (size_t i = kernel_.locals.size(); i-- > 0 && refusal_ == JoinRefusal::None;) {
      require(has_own_rows(i));
      if (refusal_ == JoinRefusal::None)
        split_loads(kernel_.locals[i].axes, kernel_.locals[i].body, join_.stages[i]);
    }
    require(read_.size() == kernel_.operands.size() + kernel_.locals.size());
    if (refusal_ != JoinRefusal::None) return refusal_;
    find_shared();
    write_kernel();
    return std::move(join_);
  }

 private:
  void require(bool holds, JoinRefusal otherwise = JoinRefusal::MixesRows) {
    if (!holds && refusal_ == JoinRefusal::None) refusal_ = otherwise;
  }

  bool chooses_row(const Index& index) const {
    return has_sizes(index) ||
           std::ranges::any_of(join_.rows, [&](const Index& row) { return index.uses(row); });
  }

  /// Whether each dimension of a stage that chooses the row is exactly one of the piece's rows.
  bool has_own_rows(size_t stage) const {
    if (!read_.contains(Source::local(stage))) return false;
    Indices unused = join_.rows;
    const Indices& axes = kernel_.locals[stage].axes;
    for (size_t d = 0; d < axes.size(); ++d) {
      const std::optional<Index>& index = join_.stages[stage].row_indices[d];
      if (index && (std::erase(unused, *index) == 0 || index->extent() != axes[d].extent()))
        return false;
    }
    return true;
  }

  /// Finds how the body splits each tensor that it loads. `own` is how it splits its own axes.
  void split_loads(const Indices& axes, const Scalar& body, const Join::Split& own) {
    Indices as_in_piece = axes;
    for (size_t d = 0; d < axes.size(); ++d) as_in_piece[d] = own.row_indices[d].value_or(axes[d]);
    visit(body, [&](const Scalar& node) {
      require(node->op != ScalarOp::Lookup, JoinRefusal::LooksUp);
      require(node->op != ScalarOp::LoadBytes && node->source != Source::result(),
              JoinRefusal::NotPlain);
      if (refusal_ != JoinRefusal::None) return;
      Indices indices;
      for (const Index& index : node->indices)
        indices.push_back(substitute(index, axes, as_in_piece));
      if (node->op == ScalarOp::Load) return split_load(node->source, indices);
      for (const Index& index : indices)
        require(!chooses_row(node->op == ScalarOp::Reduce ? index.extent() : index));
    });
  }

  void split_load(Source source, const Indices& indices) {
    const Indices shape = kernel_.type_of(source).shape;
    Join::Split split;
    for (size_t d = 0; d < shape.size(); ++d) {
      std::optional<Index>& row_index = split.row_indices.emplace_back();
      if (shape[d].is_constant() && !chooses_row(indices[d])) continue;
      row_index = indices[d];
      // The runtime copies rows by strides, so a row's place must be linear in the rows alone.
      const std::optional<Affine> linear = as_affine(indices[d], join_.rows);
      require(linear && !linear->offset.uses_axes() &&
              std::ranges::none_of(linear->strides, &Index::uses_axes));
    }
    Join::Split& known =
        (source.kind == Source::Kind::Operand ? join_.operands : join_.stages)[source.number];
    require(read_.insert(source).second || known == split);
    known = std::move(split);
  }

  void find_shared() {
    const auto has_no_rows = [](const Join::Split& split) {
      return std::ranges::none_of(split.row_indices, &std::optional<Index>::has_value);
    };
    for (size_t i = 0; i < kernel_.operands.size(); ++i)
      join_.operands[i].is_shared = is_fixed_[i] && has_no_rows(join_.operands[i]);
    for (size_t i = 0; i < kernel_.locals.size(); ++i) {
      bool is_shared = has_no_rows(join_.stages[i]);
      visit(kernel_.locals[i].body, [&](const Scalar& node) {
        is_shared = is_shared && (!node->is_load() || join_.split_of(node->source).is_shared);
      });
      join_.stages[i].is_shared = is_shared;
    }
  }

  Stage lift_body(const Indices& axes, const Scalar& body, const Join::Split& own) const {
    if (own.is_shared) return {axes, body};
    const Index row = Index::axis(joined_rows());
    return {within_row(row, axes, own), rewrite(body, [&](const Scalar& node) {
              if (!node->is_load() || join_.split_of(node->source).is_shared) return node;
              ScalarNode lifted = *node;
              lifted.indices = within_row(row, node->indices, join_.split_of(node->source));
              return Scalar(std::move(lifted));
            })};
  }

  void write_kernel() {
    Kernel& lifted = join_.kernel = kernel_;
    for (size_t i = 0; i < lifted.operands.size(); ++i) {
      Indices& shape = lifted.operands[i].shape;
      if (!join_.operands[i].is_shared) shape = within_row(joined_rows(), shape, join_.operands[i]);
    }
    for (size_t i = 0; i < lifted.locals.size(); ++i)
      lifted.locals[i] = lift_body(kernel_.locals[i].axes, kernel_.locals[i].body, join_.stages[i]);
    const Stage whole = lift_body(kernel_.pieces[0].axes, kernel_.pieces[0].body, join_.result);
    lifted.pieces[0] = {whole.axes, whole.axes, whole.body};
    lifted.result = whole.type();
  }

  const Kernel& kernel_;
  const std::vector<bool>& is_fixed_;
  Join join_;
  std::set<Source> read_;
  JoinRefusal refusal_ = JoinRefusal::None;
};

}  // namespace

std::variant<Join, JoinRefusal> lift_rows(const Kernel& kernel, const std::vector<bool>& is_fixed) {
  if (!kernel.is_plain()) return JoinRefusal::NotPlain;
  return Lifter(kernel, is_fixed).lift();
}

}  // namespace insitu
