#include <algorithm>
#include <map>

#include "support/arithmetic.h"
#include "transform/expressions.h"
#include "transform/fold.h"
#include "transform/passes.h"

namespace insitu::passes {
namespace {

/// A copy into panels that is made at each call must serve this many rows.
constexpr int64_t kFewestRowsForCopy = 8;
constexpr int64_t kFewestColumnsToWiden = 32;
constexpr int64_t kFewestRowsToWiden = 32;

/// A load whose indices each count through axes of their own in row-major order, solved for those
/// axes: `panels` as the element at new axes of the load's tensor. Nothing for any other load.
std::optional<Piece> as_whole_tensor(const Scalar& load, const Indices& shape,
                                     const Scalar& panels) {
  Indices whole = make_axes(shape);
  Indices axes;
  Indices values;
  for (size_t d = 0; d < shape.size(); ++d) {
    Indices own;
    collect_axes(load->indices[d], own);
    auto affine = as_affine(load->indices[d], own);
    if (!affine || std::ranges::find_first_of(own, axes) != own.end()) return std::nullopt;
    std::map<int64_t, Index, std::greater<>> by_stride;
    for (size_t i = 0; i < own.size(); ++i) by_stride[affine->strides[i].constant_term()] = own[i];
    own.clear();
    for (const auto& [stride, axis] : by_stride) own.push_back(axis);
    if (product(extents_of(own)) != shape[d] || linearize(own, extents_of(own)) != load->indices[d])
      return std::nullopt;
    axes = concatenated(axes, own);
    values = concatenated(values, delinearize(whole[d], extents_of(own)));
  }
  return Piece{whole, whole, substitute(panels, axes, values)};
}

struct PackedWeights {
  std::map<Identity, ValueId> by_kernel;
  /// For a tensor that is wholly in panels: a load of them, over the tensor's axes.
  std::map<ValueId, Piece> matrices;
  /// The values so far that are one load each, with a little arithmetic on it.
  std::map<ValueId, Piece> copies;
};

/// Lets lookups in a table read its panels, where only they would keep the table itself.
void look_up_in_panels(Editor& editor, const std::map<ValueId, Piece>& matrices) {
  std::map<ValueId, std::vector<Node*>> readers;
  for_each_node(editor.graph().body, [&](Node& node) {
    for (ValueId operand : node.operands) {
      const Piece* piece = matrices.contains(operand) ? plain_piece(node) : nullptr;
      if (piece != nullptr && contains(piece->body, ScalarOp::Lookup) &&
          !contains(piece->body, ScalarOp::Reduce)) {
        readers[operand].push_back(&node);
      }
    }
  });
  for (const auto& [table, nodes] : readers) {
    if (editor.users(table) != std::ssize(nodes)) continue;
    for (Node* node : nodes) {
      inline_value(*node->kernel(), table, matrices.at(table));
      editor.update_operands(*node);
    }
  }
}

/// Lets a fallback read the panels of its usual path, so that their source need not stay.
void fall_back_on_panels(Editor& editor, Node& node, const std::map<ValueId, Piece>& matrices) {
  for (ValueId operand : ValueIds(node.operands)) {
    if (!matrices.contains(operand)) continue;
    inline_value(*node.kernel(), operand, matrices.at(operand));
    editor.update_operands(node);
    if (editor.users(operand) == 0) editor.graph().values[operand].constant.reset();
  }
}

class Packer {
 public:
  Packer(Editor& editor, const OptimizeOptions& options, Node& node, std::vector<Node>& before,
         PackedWeights& packed_weights)
      : editor_(editor),
        target_(options.target),
        weight_layout_(options.weight_layout ? *options.weight_layout : options.target),
        node_(node),
        before_(before),
        packed_weights_(packed_weights) {}

  void run(const Contraction& contraction) {
    Piece& piece = node_.kernel()->pieces[0];
    reduced_ = contraction.sum->indices;
    if (contraction.blocks) reduced_ = concatenated(contraction.blocks->indices, reduced_);
    encoding_ = contraction.encoding(piece);
    if (encoding_.dot) fields_ = {reduced_.back()};
    std::map<const ScalarNode*, Scalar> copies = pack_shared(piece, contraction);
    Scalar data = straighten_data(piece, contraction);
    if (data.get() == contraction.data.get()) data = widen_data(piece, contraction);
    copies[contraction.data.get()] = data;
    piece.body = rewrite(piece.body, [&](const Scalar& each) {
      if (each->op == ScalarOp::Reduce && each->indices == contraction.sum->indices)
        return encoded(each);
      return copies.contains(each.get()) ? copies[each.get()] : each;
    });
    if (widens_panels_) widen_panels(piece);
    editor_.update_operands(node_);
    for (ValueId source : released_) {
      if (editor_.users(source) == 0) editor_.graph().values[source].constant.reset();
    }
  }

 private:
  /// The packed sum keeps its dot product only if each factor has its fields side by side.
  Scalar encoded(const Scalar& sum) {
    for (const Scalar& factor : sum->args[0]->args) {
      if (encoding_.dot && !runs_along(leading_load(factor), fields_[0])) encoding_.dot = {};
    }
    return with_encoding(sum, encoding_);
  }

  Index position_of(const Scalar& load) const {
    return linearize(load->indices, editor_.type(value_read(load)).shape);
  }

  bool runs_along(const Scalar& load, const Index& axis) const {
    auto motion = as_affine(position_of(load), {axis});
    return motion && motion->strides[0] == 1;
  }

  /// If the operand is a transposition that only this product reads, as attention's scaled keys
  /// are, gives its formula, so that the one copy does it all. Otherwise gives the load.
  Scalar before_transposition(const Scalar& load, const Index& column) const {
    const ValueId value = value_read(load);
    auto found = packed_weights_.copies.find(value);
    if (found == packed_weights_.copies.end() || editor_.users(value) != 1) return load;
    Scalar formula = substitute(found->second.body, found->second.axes, load->indices);
    return runs_along(leading_load(formula), column) ? load : formula;
  }

  /// A copy of a sliding window would be many times the size of its source.
  bool would_grow(const Scalar& load, const Indices& axes) const {
    return editor_.typical(product(extents_of(axes))) >
           editor_.typical(editor_.type(value_read(load)).element_count());
  }

  /// What replaces the shared operand's load, and those of the scales and zero points beside it.
  std::map<const ScalarNode*, Scalar> pack_shared(const Piece& piece,
                                                  const Contraction& contraction) {
    const Scalar& shared = contraction.shared;
    const Index& column = piece.axes[contraction.lane_axis];
    Indices outer = axes_used_by(shared, piece.axes);
    Indices reduced = axes_used_by(shared, reduced_);
    if (reduced.empty() || !uses_axis(shared, column)) return {};
    int64_t rows = 1;
    for (const Index& axis : piece.axes) {
      if (!uses_axis(shared, axis)) rows *= editor_.typical(axis.extent());
    }
    Indices all = concatenated(outer, reduced);
    bool is_weight =
        editor_.is_constant(value_read(shared)) && product(extents_of(all)).is_constant();
    if ((!is_weight && rows < kFewestRowsForCopy) || would_grow(shared, all)) return {};

    // With too few columns, the lanes run along the sum instead.
    int64_t columns = editor_.typical(column.extent());
    if (2 * columns < machine::lanes_for(contraction.sum.dtype(), target_))
      return {{shared.get(), is_weight ? copy(shared, all) : shared}};
    // A weight's layout does not depend on the rows, so that the variants of a model share it.
    bool is_narrow = size_of(shared.dtype()) < size_of(contraction.sum.dtype());
    int64_t depth = is_weight && !is_narrow ? editor_.typical(product(extents_of(reduced))) : 0;
    width_ = machine::panel_for({contraction.sum.dtype(), columns, encoding_.group, depth},
                                is_weight ? weight_layout_ : target_)
                 .width();
    if (!provably_at_most(column.extent(), width_)) encoding_.panel = width_;
    bool widens = is_narrow && is_float(contraction.sum.dtype()) && fields_.empty() &&
                  rows >= kFewestRowsToWiden;
    widens_panels_ = widens && is_weight;
    widens_copies_ =
        widens && !is_weight && is_float(shared.dtype()) && contraction.sum.dtype() == DType::F32;
    std::map<const ScalarNode*, Scalar> copies;
    for (const Read& read : reads_in(contraction.blocks ? contraction.blocks : contraction.sum)) {
      const Scalar& load = read.load;
      Indices others = axes_used_by(load, piece.axes);
      Indices steps = axes_used_by(load, reduced_);
      bool is_parameter = load.get() != contraction.data.get() &&
                          editor_.is_constant(value_read(load)) && is_weight;
      if (load.get() != shared.get() && !is_parameter) continue;
      if (!uses_axis(load, column)) continue;
      if (would_grow(load, concatenated(others, steps))) {
        widens_panels_ = false;
        continue;
      }
      std::erase(others, column);
      copies[load.get()] = copy_to_panels(load, others, column, steps, is_weight);
    }
    return copies;
  }

  /// Where many rows use them, narrow weights are converted a panel at a time, not in each step.
  void widen_panels(Piece& piece) {
    auto contraction = find_contraction(editor_, piece);
    if (!contraction) return;
    const Scalar& factor = shared_factor(contraction->sum);
    const Index& column = piece.axes[contraction->lane_axis];
    Indices outer = axes_used_by(factor, piece.axes);
    std::erase(outer, column);
    Indices steps = axes_used_by(factor, contraction->sum->indices);
    Indices at = concatenated(concatenated(outer, {floor_div(column, width_)}),
                              concatenated(steps, {mod(column, width_)}));
    Indices axes =
        make_axes(concatenated(concatenated(extents_of(outer), {ceil_div(column.extent(), width_)}),
                               concatenated(extents_of(steps), {width_})));
    Indices values(axes.begin(), axes.end() - 1);
    values[outer.size()] = values[outer.size()] * width_ + axes.back();
    Scalar body = substitute(factor, concatenated(concatenated(outer, {column}), steps), values);
    before_.push_back(editor_.make_node(node_, "widened", axes, body));
    before_.back().purpose = Node::Purpose::Stage;
    piece.body = replace_node(piece.body, factor, editor_.at(before_.back().results[0], at));
  }

  /// Data that the inner loop would have to find by division is copied out first.
  Scalar straighten_data(const Piece& piece, const Contraction& contraction) {
    const Scalar& data = contraction.data;
    Indices axes = concatenated(axes_used_by(data, piece.axes), axes_used_by(data, reduced_));
    bool is_straight = as_affine(position_of(data), {contraction.sum->indices.back()}).has_value();
    return is_straight || would_grow(data, axes) ? data : copy(data, axes);
  }

  /// Half-width data is converted once, not by each register tile that broadcasts it.
  Scalar widen_data(const Piece& piece, const Contraction& contraction) {
    const Scalar& data = contraction.data;
    const Index& column = piece.axes[contraction.lane_axis];
    const TensorType& type = editor_.type(value_read(data));
    if (!is_float(type.dtype) || size_of(type.dtype) != 2 || !fields_.empty() ||
        editor_.is_constant(value_read(data)) ||
        editor_.typical(column.extent()) < kFewestColumnsToWiden ||
        !axes_used_by(data, {column}).empty())
      return data;
    Indices axes = make_axes(type.shape);
    Scalar wide = cast(DType::F32, editor_.at(value_read(data), axes));
    return editor_.at(add({DType::F32, extents_of(axes)}, {{axes, axes, wide}}), data->indices);
  }

  /// `load`, read from a tensor that has a dimension for each of `axes`.
  Scalar copy(const Scalar& load, const Indices& axes) {
    Indices shape = extents_of(axes);
    if (!(position_of(load) - linearize(axes, shape)).uses_axes()) return load;
    Indices fresh = make_axes(shape);
    return editor_.at(add({load.dtype(), shape}, {{fresh, fresh, substitute(load, axes, fresh)}}),
                      axes);
  }

  /// [outer..., panel, reduced..., column, field]. Only a dot product has the last.
  Scalar copy_to_panels(const Scalar& load, const Indices& outer, const Index& column,
                        Indices reduced, bool is_weight) {
    const int64_t width = width_;
    Indices fields = axes_used_by(load, fields_);
    reduced.resize(reduced.size() - fields.size());
    auto in_order = [&](const Indices& first, const Index& panel, const Indices& steps,
                        const Index& lane, const Indices& last) {
      return concatenated(concatenated(concatenated(first, {panel}), steps),
                          concatenated({lane}, last));
    };
    Indices indices =
        in_order(outer, floor_div(column, width), reduced, mod(column, width), fields);
    auto shape_with = [&](const Index& panels, const Index& lanes) {
      return in_order(extents_of(outer), panels, extents_of(reduced), lanes, extents_of(fields));
    };
    Indices shape = shape_with(ceil_div(column.extent(), width), width);
    if (!is_weight && !widens_copies_ && position_of(load) == linearize(indices, shape))
      return load;
    const Scalar source = is_weight ? load : before_transposition(load, column);
    const Scalar element = widens_copies_ ? cast(DType::F32, source) : source;
    const bool is_along_columns = runs_along(leading_load(source), column);
    auto part = [&](const Index& first_panel, const Index& panels, const Index& lanes, bool zero) {
      Indices axes = make_axes(shape_with(panels, lanes));
      Indices write = axes;
      write[outer.size()] = write[outer.size()] + first_panel;
      Indices read = write;
      auto lane = read.end() - 1 - std::ssize(fields);
      read[outer.size()] = write[outer.size()] * width + *lane;
      read.erase(lane);
      Index& place = read[outer.size()];
      // A copy that transposes repeats the last column, since a test in each lane would make it
      // slow.
      if (!is_weight && !is_along_columns) place = min(place, column.extent() - 1);
      Scalar body = substitute(
          element, concatenated(concatenated(outer, {column}), concatenated(reduced, fields)),
          read);
      Scalar filler = integer(element.dtype(), 0);
      if (is_weight || is_along_columns)
        body = guard(in_range(place, 0, column.extent()), body, filler);
      return Piece{axes, write, zero ? filler : body};
    };
    // Weights fold faster as plain copies; a kernel can become a stage only as one piece.
    Index whole = is_weight ? floor_div(column.extent(), width) : shape[outer.size()];
    std::vector<Piece> pieces;
    if (whole != 0) pieces.push_back(part(0, whole, width, false));
    if (Index rest = mod(column.extent(), width); is_weight && rest != 0) {
      pieces.push_back(part(whole, 1, width, true));
      pieces.push_back(part(whole, 1, rest, false));
    }
    Scalar panels = editor_.at(add({element.dtype(), shape}, std::move(pieces)), indices);
    if (is_weight && editor_.is_constant(value_read(panels))) {
      if (auto whole = as_whole_tensor(load, editor_.type(value_read(load)).shape, panels))
        packed_weights_.matrices[value_read(load)] = *whole;
    }
    return panels;
  }

  ValueId add(TensorType type, std::vector<Piece> pieces) {
    Node copier = editor_.make_node(node_, "packed", std::move(type), std::move(pieces));
    ValueId value = copier.results[0];
    if (!copier.operands.empty() && editor_.is_constant(copier.operands[0])) {
      released_.push_back(copier.operands[0]);
      Identity key = identity_of(*copier.kernel());
      if (auto found = packed_weights_.by_kernel.find(key);
          found != packed_weights_.by_kernel.end()) {
        editor_.retire(copier);
        return found->second;
      }
      if (fold_node(editor_, copier)) return packed_weights_.by_kernel[key] = value;
    }
    copier.purpose = Node::Purpose::Stage;
    before_.push_back(std::move(copier));
    return value;
  }

  Editor& editor_;
  const Target& target_;
  const Target& weight_layout_;
  Node& node_;
  std::vector<Node>& before_;
  PackedWeights& packed_weights_;
  Indices reduced_;  ///< The sum's axes, after those of its blocks.
  Indices fields_;   ///< The last of them, if a dot product takes it.
  Encoding encoding_;
  int64_t width_ = 0;
  bool widens_panels_ = false;
  bool widens_copies_ = false;  ///< Those that each call makes of a half-width operand.
  ValueIds
      released_;  ///< Weights that go at once if nothing else reads them, to keep the peak low.
};

}  // namespace

void pack(Graph& graph, const OptimizeOptions& options) {
  Editor editor(graph);
  PackedWeights packed_weights;
  editor.expand_kernels([&](Node& node, std::vector<Node>& before) {
    const Piece* piece = plain_piece(node);
    if (auto contraction = piece != nullptr ? find_contraction(editor, *piece) : std::nullopt) {
      if (contraction->encoding(*piece).panel == 0)
        Packer(editor, options, node, before, packed_weights).run(*contraction);
    } else if (piece != nullptr && piece->body->is_fallback) {
      fall_back_on_panels(editor, node, packed_weights.matrices);
    } else if (piece != nullptr && !node.is_kept() && leading_load(piece->body) &&
               reads_in(piece->body).size() == 1 && !contains(piece->body, ScalarOp::Reduce) &&
               !contains(piece->body, ScalarOp::Lookup) && !editor.is_pinned(node.results[0])) {
      packed_weights.copies[node.results[0]] = *piece;
    }
  });
  look_up_in_panels(editor, packed_weights.matrices);
  editor.finish();
}

}  // namespace insitu::passes
