#include <algorithm>
#include <map>

#include "schedule/nest.h"
#include "support/arithmetic.h"
#include "transform/expressions.h"
#include "transform/fold.h"
#include "transform/passes.h"

namespace insitu::passes {
namespace {

using machine::kFewestRowsForCopy;

constexpr int64_t kFewestColumnsToWiden = 32;

Indices concatenated(Indices a, const Indices& b) {
  a.insert(a.end(), b.begin(), b.end());
  return a;
}

Indices axes_used_by(const Scalar& load, Indices axes) {
  std::erase_if(axes, [&](const Index& axis) {
    return std::none_of(load->indices.begin(), load->indices.end(),
                        [&](const Index& index) { return index.uses(axis); });
  });
  return axes;
}

struct PackedWeights {
  std::map<std::string, ValueId> by_kernel;
  /// For a matrix that is wholly in panels: a load of them, over the matrix's axes.
  std::map<ValueId, Piece> matrices;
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

class Packer {
 public:
  Packer(Editor& editor, const Target& target, Node& node, std::vector<Node>& before,
         PackedWeights& packed_weights)
      : editor_(editor),
        target_(target),
        node_(node),
        before_(before),
        packed_weights_(packed_weights) {}

  void run(const Contraction& contraction) {
    Piece& piece = node_.kernel()->pieces[0];
    Scalar shared = pack_shared(piece, contraction);
    Scalar data = straighten_data(piece, contraction);
    if (data.get() == contraction.data.get()) data = widen_data(piece, contraction);
    piece.body = rewrite(piece.body, [&](const Scalar& each) {
      if (each.get() == contraction.shared.get()) return shared;
      return each.get() == contraction.data.get() ? data : each;
    });
    editor_.update_operands(node_);
    if (release_.valid() && editor_.users(release_) == 0)
      editor_.graph().values[release_].constant.reset();
  }

 private:
  Index position_of(const Scalar& load) const {
    return linearize(load->indices, editor_.type(value_read(load)).shape);
  }

  Scalar pack_shared(const Piece& piece, const Contraction& contraction) {
    const Scalar& shared = contraction.shared;
    const Index& column = piece.axes[contraction.lane_axis];
    Indices outer = axes_used_by(shared, piece.axes);
    Indices reduced = axes_used_by(shared, contraction.sum->indices);
    if (reduced.empty() || std::find(outer.begin(), outer.end(), column) == outer.end())
      return shared;
    Index rows = 1;
    for (const Index& axis : piece.axes) {
      if (std::find(outer.begin(), outer.end(), axis) == outer.end()) rows = rows * axis.extent();
    }
    bool is_weight = editor_.is_constant(value_read(shared)) &&
                     product(extents_of(concatenated(outer, reduced))).is_constant();
    if (!is_weight && editor_.typical(rows) < kFewestRowsForCopy) return shared;
    // A copy of a sliding window would be many times the size of its source.
    if (editor_.typical(product(extents_of(concatenated(outer, reduced)))) >
        editor_.typical(editor_.type(value_read(shared)).element_count())) {
      return shared;
    }

    // With too few columns, the lanes run along the sum instead.
    int64_t columns = editor_.typical(column.extent());
    if (2 * columns < machine::lanes_for(contraction.sum.dtype(), target_)) {
      return is_weight ? copy(shared, concatenated(outer, reduced)) : shared;
    }
    std::erase(outer, column);
    bool is_deep = is_weight && editor_.typical(rows) >= kFewestRowsForCopy &&
                   editor_.typical(product(extents_of(reduced))) >= machine::kDeepSum;
    int64_t group = group_size(contraction.data, column);
    int64_t width =
        machine::panel_for({contraction.sum.dtype(), columns, group, is_deep}, target_).width();
    return copy_to_panels(shared, outer, column, reduced, width, is_weight);
  }

  /// Data that the inner loop would have to find by division is copied out first.
  Scalar straighten_data(const Piece& piece, const Contraction& contraction) {
    const Scalar& data = contraction.data;
    Indices axes =
        concatenated(axes_used_by(data, piece.axes), axes_used_by(data, contraction.sum->indices));
    bool is_straight = as_affine(position_of(data), {contraction.sum->indices.back()}).has_value();
    bool grows = editor_.typical(product(extents_of(axes))) >
                 editor_.typical(editor_.type(value_read(data)).element_count());
    return is_straight || grows ? data : copy(data, axes);
  }

  /// Half-width data is converted once, not by each register tile that broadcasts it.
  Scalar widen_data(const Piece& piece, const Contraction& contraction) {
    const Scalar& data = contraction.data;
    const Index& column = piece.axes[contraction.lane_axis];
    const TensorType& type = editor_.type(value_read(data));
    if (!is_float(type.dtype) || size_of(type.dtype) != 2 ||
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

  Scalar copy_to_panels(const Scalar& load, const Indices& outer, const Index& column,
                        const Indices& reduced, int64_t width, bool is_weight) {
    Indices indices = concatenated(concatenated(outer, {floor_div(column, width)}),
                                   concatenated(reduced, {mod(column, width)}));
    auto shape_with = [&](const Index& panels, const Index& lanes) {
      return concatenated(concatenated(extents_of(outer), {panels}),
                          concatenated(extents_of(reduced), {lanes}));
    };
    Indices shape = shape_with(ceil_div(column.extent(), width), width);
    if (!is_weight && position_of(load) == linearize(indices, shape)) return load;
    auto motion = as_affine(position_of(load), {column});
    bool is_along_columns = motion && motion->strides[0] == 1;
    auto part = [&](const Index& first_panel, const Index& panels, const Index& lanes, bool zero) {
      Indices axes = make_axes(shape_with(panels, lanes));
      Indices write = axes;
      write[outer.size()] = write[outer.size()] + first_panel;
      Indices read(write.begin(), write.end() - 1);
      read[outer.size()] = write[outer.size()] * width + write.back();
      Index& place = read[outer.size()];
      // A copy that transposes repeats the last column, since a test in each lane would make it
      // slow.
      if (!is_weight && !is_along_columns) place = min(place, column.extent() - 1);
      Scalar body = substitute(load, concatenated(concatenated(outer, {column}), reduced), read);
      Scalar filler = integer(load.dtype(), 0);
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
    Scalar panels = editor_.at(add({load.dtype(), shape}, std::move(pieces)), indices);
    const Indices& at = load->indices;
    if (is_weight && editor_.is_constant(value_read(panels)) && at.size() == 2 && at[0].is_axis() &&
        at[1].is_axis() && at[0] != at[1] &&
        extents_of(at) == editor_.type(value_read(load)).shape) {
      packed_weights_.matrices[value_read(load)] = {at, at, panels};
    }
    return panels;
  }

  ValueId add(TensorType type, std::vector<Piece> pieces) {
    Node copier = editor_.make_node(node_, "packed", std::move(type), std::move(pieces));
    ValueId value = copier.results[0];
    if (!copier.operands.empty() && editor_.is_constant(copier.operands[0])) {
      release_ = copier.operands[0];
      std::string key = to_string(*copier.kernel());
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
  Node& node_;
  std::vector<Node>& before_;
  PackedWeights& packed_weights_;
  ValueId release_;  ///< Weights that go at once if nothing else reads them, to keep the peak low.
};

}  // namespace

void pack(Graph& graph, const OptimizeOptions& options) {
  Editor editor(graph);
  PackedWeights packed_weights;
  editor.expand_kernels([&](Node& node, std::vector<Node>& before) {
    const Piece* piece = plain_piece(node);
    if (auto contraction = piece != nullptr ? find_contraction(editor, *piece) : std::nullopt) {
      Packer(editor, options.target, node, before, packed_weights).run(*contraction);
    }
  });
  look_up_in_panels(editor, packed_weights.matrices);
  editor.finish();
}

}  // namespace insitu::passes
