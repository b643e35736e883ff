#include "schedule/accesses.h"

#include <algorithm>
#include <set>
#include <utility>

#include "target/instructions.h"

namespace insitu {
namespace {

/// The slots on the vector ports that an operation takes, counted roughly from the code that
/// lowering writes. Loads and reductions are counted apart.
double operation_slots(const ScalarNode& node) {
  constexpr double kDivision = 6;
  constexpr double kFunction = 16;
  switch (node.op) {
    case ScalarOp::Constant:
    case ScalarOp::Load:
    case ScalarOp::Reduce:
      return 0;
    case ScalarOp::Add:  // It fuses with a multiplication.
      return node.args[0]->op == ScalarOp::Mul || node.args[1]->op == ScalarOp::Mul ? 0 : 1;
    case ScalarOp::Div:
    case ScalarOp::Sqrt:
      return kDivision;
    case ScalarOp::Pow:
    case ScalarOp::Atan2:
      return 2 * kFunction;
    default:
      return node.op >= ScalarOp::Exp && node.op <= ScalarOp::Atanh ? kFunction : 1;
  }
}

/// Whether it adds up products, perhaps of a factor with itself.
bool multiplies(const Scalar& reduction) {
  return reduction->reducer == ScalarOp::Add && reduction->args[0]->is_product();
}

/// The only reduction within a reduction's term, if that is a sum of products.
Scalar block_within(const Scalar& reduction) {
  std::vector<Scalar> found;
  visit(reduction->args[0], [&](const Scalar& node) {
    if (node->op == ScalarOp::Reduce) found.push_back(node);
  });
  return found.size() == 1 && multiplies(found[0]) ? found[0] : Scalar();
}

struct LeafMeter {
  LeafWork& work;
  const Addresser& address;
  const Target& target;
  const Estimator& estimate;

  /// `share` is that of the reduction's steps that compute the body, or 0 outside a reduction.
  void measure(const Scalar& body, double share) {
    std::set<const ScalarNode*> seen;
    std::vector<Scalar> pending = {body};
    while (!pending.empty()) {
      Scalar node = pending.back();
      pending.pop_back();
      if (!seen.insert(node.get()).second) continue;
      if (share > 0 && work.mixes_weights() && node->op == ScalarOp::Select) {
        pending.insert(pending.end(), node->args.begin() + 1, node->args.end());
        continue;
      }
      double slots = operation_slots(*node);
      (share > 0 ? work.inner_operations : work.outer_operations) +=
          share > 0 ? share * slots : slots;
      work.has_function = work.has_function || slots > kMostUnrolledOperations;
      if (node->op == ScalarOp::Load) {
        work.accesses.push_back({.position = address(node->source, node->indices),
                                 .bytes = size_of(node.dtype()),
                                 .reduced = share > 0,
                                 .operand = node->source.kind == Source::Kind::Operand
                                                ? std::optional<size_t>(node->source.number)
                                                : std::nullopt,
                                 .guarded = body->op == ScalarOp::Guard,
                                 .share = share > 0 ? share : 1});
      }
      if (node->op != ScalarOp::Reduce) {
        pending.insert(pending.end(), node->args.begin(), node->args.end());
      } else if (work.has_blocks() && node.get() == work.product.get()) {
        measure_product(node);
      } else {
        measure_reduction(node);
      }
    }
  }

  double steps_of(const Scalar& reduction) const {
    return static_cast<double>(estimate(product(extents_of(reduction->indices)))) /
           dot_of(reduction).depth;
  }

  void measure_reduction(const Scalar& reduction) {
    Scalar block = block_within(reduction);
    double block_steps = block ? std::max(steps_of(block), 1.0) : 1;
    if (double steps = steps_of(reduction) * block_steps; steps >= work.depth) {
      work.depth = steps;
      work.reduction = reduction;
      work.product = block || !multiplies(reduction) ? block : reduction;
    }
    if (multiplies(reduction) && !block) return measure_product(reduction);
    work.inner_operations += (reduction->reducer == ScalarOp::Add ? 1 : 3) / block_steps;
    measure(reduction->args[0], 1 / block_steps);
  }

  void measure_product(const Scalar& sum) {
    const Scalar& term = sum->args[0];
    const Dot dot = dot_of(sum);
    // The multiplication itself is counted with the term.
    work.inner_operations += machine::instruction_for(dot, sum.dtype(), target).slots - 1;
    auto is_narrow = [&](const Scalar& factor) {
      Scalar load = leading_load(factor);
      return load && size_of(load.dtype()) < size_of(sum.dtype());
    };
    if (!is_sum_of_products(sum) || std::ranges::none_of(term->args, is_narrow))
      return measure(term, 1);
    work.inner_operations += dot.sum == DType::I16 && !tile::sums_in_shorts(sum) ? 2 : 1;
    for (const Scalar& factor : term->args) {
      double before = work.inner_operations;
      size_t first = work.accesses.size();
      measure(dot && factor->op == ScalarOp::Cast ? factor->args[0] : factor, 1);
      if (work.accesses.size() == first) continue;
      // The leading load is met last. A dot product loads its fields as one word.
      LeafAccess& leading = work.accesses.back();
      leading.operations = std::exchange(work.inner_operations, before) - before;
      if (!dot) continue;
      leading.position =
          floor_div(substitute(leading.position, {sum->indices.back()}, {0}), dot.depth);
      leading.bytes *= dot.depth;
      if (leading.bytes < dot.word_bytes()) ++leading.operations;
      // Each row of a matrix instruction but the first is inserted into its operand.
      if (factor.get() == data_factor(sum).get()) leading.operations += 1 - 1.0 / dot.rows;
    }
  }

  /// Makes an access at a looked-up index depend on the axes that the index depends on.
  void follow_lookups() {
    visit(work.piece.body, [&](const Scalar& node) {
      if (node->op != ScalarOp::Lookup) return;
      Indices axes;
      visit(node->args[0], [&](const Scalar& part) {
        for (const Index& index : part->indices) collect_axes(index, axes);
      });
      // Any step but 0 or 1 stands for "scattered".
      Index scattered = dot(axes, Indices(axes.size(), 3));
      for (LeafAccess& access : work.accesses) {
        if (access.position.uses(node->indices[0])) access.position = access.position + scattered;
      }
    });
  }
};

}  // namespace

int64_t LeafWork::reach(const LeafAccess& access, const Estimator& estimate) {
  Indices axes;
  collect_axes(access.position, axes);
  return access.bytes * estimate(insitu::product(extents_of(axes)));
}

LeafWork measure_leaf(Piece piece, const Index& destination, const Addresser& address,
                      const Target& target, const Estimator& estimate) {
  piece.body = usual_path(piece.body);
  LeafWork work{std::move(piece)};
  work.accesses.push_back({.position = destination, .bytes = size_of(work.piece.body.dtype())});
  LeafMeter meter{work, address, target, estimate};
  meter.measure(work.piece.body, 0);
  meter.follow_lookups();
  if (work.product && work.product->encoding) work.encoding = *work.product->encoding;
  return work;
}

std::vector<size_t> selector_axes(const Piece& piece) {
  std::set<size_t> found;
  visit(piece.body, [&](const Scalar& node) {
    if (node->op != ScalarOp::Equal || node->args[1]->op != ScalarOp::Constant ||
        node->args[0]->op != ScalarOp::IndexValue) {
      return;
    }
    auto axis = std::find(piece.axes.begin(), piece.axes.end(), node->args[0]->indices[0]);
    if (axis == piece.axes.end()) return;
    auto extent = axis->extent().as_constant();
    if (extent && *extent <= kMostUnrolledExtent) found.insert(axis - piece.axes.begin());
  });
  if (found.size() > 2 || !piece.sequential.empty()) return {};
  return {found.begin(), found.end()};
}

}  // namespace insitu
