#include "transform/narrow_state.h"

#include <algorithm>
#include <map>
#include <set>

#include "runtime/narrow_rows.h"
#include "transform/expressions.h"

namespace insitu {
namespace {

/// A cache's element at `axes`, which is `code` times `scale`. Float16 has no scale.
struct NarrowElement {
  Indices axes;
  Scalar code;
  Scalar scale;

  NarrowElement at(const Indices& indices) const {
    return {{}, substitute(code, axes, indices), scale ? substitute(scale, axes, indices) : scale};
  }
  Scalar widened() const { return scale ? cast(DType::F32, code) * scale : cast(DType::F32, code); }
};

Scalar magnitude_bits(const Scalar& x) {
  return bitcast(DType::I32, cast(DType::F32, x)) & integer(DType::I32, INT32_MAX);
}

class StateNarrower {
 public:
  StateNarrower(Graph& graph, DType dtype) : graph_(graph), editor_(graph), dtype_(dtype) {}

  void run() {
    for (size_t carry = 0; carry < graph_.carried.size(); ++carry) narrow_input(carry);
    editor_.expand_kernels([&](Node& node, std::vector<Node>& before) { narrow(node, before); });
    require_only_kernels();
    for (const size_t carry : caches_) {
      if (has_scales()) carry_scales(graph_.carried[carry]);
    }
    editor_.finish();
  }

 private:
  bool has_scales() const { return is_integer(dtype_); }
  const std::string& name_of(ValueId value) const { return graph_.values[value].name; }

  [[noreturn]] void refuse(ValueId value, const char* reason) const {
    fail(ErrorCode::Unsupported,
         "'{}' {}, so it cannot be kept in {}; compile without state_dtype (--state-dtype)",
         name_of(value), reason, to_string(dtype_));
  }

  void narrow_input(size_t carry) {
    const ValueId input = graph_.body.parameters[graph_.carried[carry].input];
    const ValueId output = graph_.body.results[graph_.carried[carry].output];
    const TensorType before = graph_.type(input);
    const Indices after = graph_.type(output).shape;
    if (before.shape == after || !is_float(before.dtype) || before.dtype == DType::F64 ||
        size_of(before.dtype) <= size_of(dtype_))
      return;
    size_t row = before.rank();
    for (size_t d = 0; d < before.rank(); ++d) {
      if (before.shape[d] == after[d]) row = d;
    }
    if (has_scales() && row == before.rank()) refuse(input, "has no rows");
    store(input, row);
    caches_.push_back(carry);
    output_rows_[output] = row;
    for (const ValueId value : {input, output}) port_names_[value] = name_of(input);
  }

  /// Gives the value the narrow type, and a tensor of scales beside it if that needs one.
  void store(ValueId value, size_t row) {
    graph_.values[value].type.dtype = dtype_;
    Indices shape = graph_.type(value).shape;
    const Indices axes = make_axes(shape);
    NarrowElement& element = elements_[value] = {axes, editor_.at(value, axes)};
    stored_.insert(value);
    if (!has_scales()) return;
    Indices at = axes;
    at[row] = 0;
    shape[row] = 1;
    scales_[value] = editor_.add_value(name_of(value) + kScalesSuffix, {DType::F32, shape});
    element.scale = editor_.at(scales_[value], at);
  }

  /// The element of a cache that an expression only copies, if it does.
  std::optional<NarrowElement> copied_by(const Scalar& x) const {
    if (x->op != ScalarOp::Load || !reads_operand(x) || !elements_.contains(value_read(x)))
      return std::nullopt;
    return elements_.at(value_read(x)).at(x->indices);
  }

  /// Whether the piece writes whole rows along this dimension, and any that it copies are whole.
  bool keeps_rows(const Piece& piece, size_t d, const Index& extent) const {
    const Index& along = piece.write[d];
    const auto moves = [&](const Index& index) { return index.uses(along); };
    if (!along.is_axis() || along.extent() != extent || !piece.lookups.empty() ||
        std::ranges::count_if(piece.write, moves) != 1)
      return false;
    const std::optional<NarrowElement> copied = copied_by(piece.body);
    return !copied || (!uses_axis(copied->scale, along) && uses_axis(copied->code, along));
  }

  std::optional<size_t> row_of(const Kernel& kernel, ValueId value) const {
    if (!has_scales()) return 0;
    for (size_t d = kernel.result.rank(); d-- > 0;) {
      const auto keeps = [&](const Piece& piece) {
        return keeps_rows(piece, d, kernel.result.shape[d]);
      };
      const bool is_allowed = !output_rows_.contains(value) || output_rows_.at(value) == d;
      if (is_allowed && std::ranges::all_of(kernel.pieces, keeps)) return d;
    }
    return std::nullopt;
  }

  void narrow(Node& node, std::vector<Node>& before) {
    Kernel& kernel = *node.kernel();
    const ValueId value = node.results[0];
    const bool is_output = output_rows_.contains(value);
    const auto copying = std::ranges::find_if(
        kernel.pieces, [&](const Piece& piece) { return copied_by(piece.body).has_value(); });
    const bool is_private_copy = copying != kernel.pieces.end() && !editor_.is_pinned(value);
    if (is_private_copy) port_names_[value] = port_names_.at(value_read(copying->body));
    if (is_private_copy && kernel.is_plain()) {
      // Its readers read the cache itself, so that a product can widen what it loads.
      NarrowElement view = *copied_by(copying->body);
      view.axes = copying->axes;
      elements_[value] = view;
    } else if (is_private_copy || is_output) {
      if (const std::optional<size_t> row = row_of(kernel, value))
        return store_narrow(node, *row, before);
      if (is_output) refuse(value, "is not written a row at a time");
    }
    widen_loads(node);
  }

  void widen_loads(Node& node) {
    if (std::ranges::none_of(node.operands, [&](ValueId x) { return elements_.contains(x); }))
      return;
    rewrite_bodies(*node.kernel(), [&](const Scalar& each) { return widened_load(each, node); });
    editor_.update_operands(node);
  }

  Scalar widened_load(const Scalar& x, const Node& reader) {
    if (x->op == ScalarOp::LoadBytes && reads_operand(x) && stored_.contains(value_read(x)))
      refuse(value_read(x), "is used whole");
    if (x->is_load() && x->source == Source::result() && stored_.contains(reader.results[0]))
      refuse(reader.results[0], "is used whole");
    // A model of half-width floats widens each load again, and needs no rounding in between.
    if (x->op == ScalarOp::Cast && x.dtype() == DType::F32 && roundings_.contains(x->args[0].get()))
      return x->args[0]->args[0];
    const std::optional<NarrowElement> copied = copied_by(x);
    if (!copied) return x;
    Scalar element = cast(x.dtype(), copied->widened());
    if (x.dtype() != DType::F32) roundings_[element.get()] = element;
    return element;
  }

  void store_narrow(Node& node, size_t row, std::vector<Node>& before) {
    Kernel& kernel = *node.kernel();
    const ValueId value = node.results[0];
    store(value, row);
    kernel.result.dtype = dtype_;
    std::vector<Piece> scale_pieces;
    for (Piece& piece : kernel.pieces) {
      NarrowElement element;
      if (const std::optional<NarrowElement> copied = copied_by(piece.body)) {
        element = *copied;
      } else {
        const Scalar fresh =
            cast(DType::F32,
                 rewrite(piece.body, [&](const Scalar& each) { return widened_load(each, node); }));
        element = has_scales() ? quantize(node, piece, fresh, row, before)
                               : halve(node, piece, fresh, before);
      }
      piece.body = element.code;
      if (!has_scales()) continue;
      const Index along = piece.write[row];
      Piece& scales = scale_pieces.emplace_back(Piece{piece.axes, piece.write, element.scale});
      scales.write[row] = Index::axis(1);
      std::ranges::replace(scales.axes, along, scales.write[row]);
    }
    editor_.update_operands(node);
    if (!has_scales()) return;
    const ValueId scales = scales_.at(value);
    before.push_back({.op = Kernel{.result = graph_.type(scales), .pieces = scale_pieces},
                      .results = {scales},
                      .label = node.label,
                      .place = node.place});
    editor_.update_operands(before.back());
  }

  NarrowElement halve(const Node& node, const Piece& piece, const Scalar& fresh,
                      std::vector<Node>& before) {
    // An infinity or a NaN is stored as it is.
    const Scalar size = magnitude_bits(fresh);
    const Scalar overflows =
        less_equal(magnitude_bits(number(DType::F32, kFloat16Overflow)), size) &
        less(size, magnitude_bits(identity(ScalarOp::Max, DType::F32)));
    require_none(node, piece.axes, overflows, "too large for float16", "'int16'", before);
    return {.code = cast(DType::F16, fresh)};
  }

  NarrowElement quantize(const Node& node, const Piece& piece, const Scalar& fresh, size_t row,
                         std::vector<Node>& before) {
    const Index& along = piece.write[row];
    Indices rows = piece.axes;
    std::erase(rows, along);
    // Magnitudes are ordered as their bits are, and NaN lies above them all.
    const Scalar largest =
        bitcast(DType::F32, reduce_over(ScalarOp::Max, {along}, magnitude_bits(fresh)));
    const Indices axes = make_axes(extents_of(rows));
    const Scalar each = substitute(largest, rows, axes) / number(DType::F32, largest_code(dtype_));
    before.push_back(editor_.make_node(node, "new_scales", axes, each));
    const Scalar scale = editor_.at(before.back().results[0], rows);
    require_none(node, rows, ~less(scale, identity(ScalarOp::Min, DType::F32)), "not finite",
                 "'float32'", before);
    return {.code = cast(dtype_, unary(ScalarOp::Round, fresh / scale)), .scale = scale};
  }

  /// Makes a call fail if `is_unfit` holds at any point of `axes`.
  void require_none(const Node& node, const Indices& axes, const Scalar& is_unfit,
                    const char* fault, const char* remedy, std::vector<Node>& before) {
    const Scalar unfit = cast(DType::I32, is_unfit);
    const Scalar count = axes.empty() ? unfit : reduce_over(ScalarOp::Add, axes, unfit);
    before.push_back(editor_.make_node(node, "unfit", Indices(), cast(DType::I64, count)));
    const ValueId counted = before.back().results[0];
    const Index size = Index::own_size(fmt::format("unfit#{}", graph_.symbols.size()));
    graph_.symbols.push_back({.size = size, .origin = Symbol::Origin::Data, .typical = 0});
    before.push_back({.op = BindSize{size}, .operands = {counted}, .label = node.label});
    editor_.pin(counted);
    const std::string message = fmt::format(
        "the cache '{}' cannot take values that are {}, as it could with state_dtype={}; their "
        "count",
        port_names_.at(node.results[0]), fault, remedy);
    before.push_back({.op = Require{Require::Relation::AtMost, size, 0, message},
                      .label = node.label,
                      .place = node.place});
  }

  /// Only a kernel's loads can be widened, and only its stores narrowed.
  void require_only_kernels() const {
    const auto refuse_stored = [&](ValueId value) {
      if (stored_.contains(value) || output_rows_.contains(value)) refuse(value, "is used whole");
    };
    for_each_node(graph_.body, [&](const Node& node) {
      for (const Block* block : node.blocks()) std::ranges::for_each(block->results, refuse_stored);
      if (node.kernel() != nullptr) return;
      std::ranges::for_each(node.operands, refuse_stored);
      std::ranges::for_each(node.results, refuse_stored);
    });
    for (const auto& [output, row] : output_rows_) {
      if (!stored_.contains(output)) refuse(output, "is not computed");
    }
    for (size_t i = 0; i < graph_.body.results.size(); ++i) {
      const auto carries = [&](size_t carry) { return graph_.carried[carry].output == i; };
      if (has_scales() && std::ranges::none_of(caches_, carries))
        refuse_stored(graph_.body.results[i]);
    }
  }

  void carry_scales(Carry carry) {
    Block& body = graph_.body;
    body.parameters.push_back(scales_.at(body.parameters[carry.input]));
    body.results.push_back(scales_.at(body.results[carry.output]));
    if (name_of(body.parameters.back()) != name_of(body.parameters[carry.input]) + kScalesSuffix)
      refuse(body.parameters[carry.input], "has scales whose name is taken");
    editor_.pin(body.results.back());
    graph_.output_names.push_back(graph_.output_names[carry.output] + kScalesSuffix);
    graph_.carried.push_back({body.parameters.size() - 1, body.results.size() - 1, carry.window});
  }

  Graph& graph_;
  Editor editor_;
  DType dtype_;
  std::vector<size_t> caches_;  ///< The positions of the carried pairs that become narrow.
  std::map<ValueId, size_t> output_rows_;      ///< For their outputs, the dimension of a row.
  std::map<ValueId, NarrowElement> elements_;  ///< Of the caches, and of copies of them.
  std::map<ValueId, std::string> port_names_;  ///< Of the cache that each of those comes from.
  std::set<ValueId> stored_;                   ///< Those that have the narrow type themselves.
  std::map<ValueId, ValueId> scales_;
  std::map<const ScalarNode*, Scalar> roundings_;  ///< Of widened loads, back to a half width.
};

}  // namespace

void keep_state_in(Graph& graph, DType dtype) { StateNarrower(graph, dtype).run(); }

}  // namespace insitu
