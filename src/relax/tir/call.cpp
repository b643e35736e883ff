#include "relax/tir/call.h"

#include <algorithm>
#include <map>
#include <set>

#include "ops/creation.h"
#include "ops/movement.h"
#include "relax/literals.h"
#include "relax/tir/elements.h"
#include "relax/tir/iterations.h"

namespace insitu::relax {
namespace {

bool share_a_loop(const Store& a, const Store& b) {
  return std::any_of(a.axes.begin(), a.axes.end(),
                     [&](const Index& axis) { return has_axis(b.axes, axis); });
}

size_t version_read_by(const Scalar& load) { return static_cast<size_t>(load->source.number); }

std::vector<Scalar> loads_in(const Store& store) {
  std::vector<Scalar> roots = {store.value};
  if (store.condition) roots.push_back(store.condition);
  for (const LookupAxis& looked_up : store.lookups) roots.push_back(looked_up.position);
  std::vector<Scalar> loads;
  for (const Scalar& root : roots) {
    visit(root, [&](const Scalar& node) {
      if (node->is_load()) loads.push_back(node);
    });
  }
  return loads;
}

/// The operation that can be split off `acc = acc op x` as a reduction.
std::optional<ScalarOp> reducer_of(const Scalar& value) {
  using enum ScalarOp;
  if (value.dtype() == DType::Bool && value->op == And) return Min;
  if (value.dtype() == DType::Bool && value->op == Or) return Max;
  const bool reorders =
      value->op == Add || value->op == Mul || value->op == Min || value->op == Max;
  return reorders ? std::optional(value->op) : std::nullopt;
}

/// Runs each store's loops to their end before the next store's, where that changes nothing.
class KernelMaker {
 public:
  KernelMaker(Builder& builder, const Module& module, StoreList list)
      : builder_(builder), module_(module), list_(std::move(list)) {}

  ValueIds run() {
    for (size_t i = 0; i < list_.stores.size(); ++i) {
      writes_argument_ = writes_argument_ || buffer_of(list_.stores[i].version).is_argument;
      for (const Scalar& load : loads_in(list_.stores[i])) last_reader_[version_read_by(load)] = i;
      find_dependences(i);
    }
    for (const Store& store : list_.stores) make(store);
    ValueIds results;
    for (const size_t buffer : list_.results)
      results.push_back(value_of(list_.buffers[buffer].version));
    return results;
  }

 private:
  const Buffer& buffer_of(size_t version) const {
    return list_.buffers[list_.versions[version].buffer];
  }

  [[noreturn]] void refuse(const Store& store) const {
    fail_at(
        place_in(module_, store.at), ErrorCode::Unsupported,
        "this store to {} is interleaved with its other uses in one loop, which is not supported: "
        "insitu reads unscheduled loops, as LegalizeOps and FuseTIR make them",
        buffer_of(store.version).name);
  }

  /// Looks at the stores that share a loop with this one, which are its neighbours.
  void find_dependences(size_t number) {
    const Store& store = list_.stores[number];
    for (size_t i = number; i-- > 0;) {
      const Store& other = list_.stores[i];
      if (!share_a_loop(store, other) && !other.axes.empty()) break;
      check_pair(store, other);
      check_pair(other, store);
    }
  }

  /// Whether `user` meets what `writer` writes only in the same iteration of their common loops.
  void check_pair(const Store& writer, const Store& user) {
    const Buffer& buffer = buffer_of(writer.version);
    const auto independent = [&](const Indices& access) {
      const Indices apart = axes_kept_apart(writer, access, buffer.type.shape);
      return std::all_of(writer.axes.begin(), writer.axes.end(), [&](const Index& axis) {
        return !has_axis(user.axes, axis) || has_axis(apart, axis);
      });
    };
    if (&buffer_of(user.version) == &buffer && !independent(user.write)) refuse(writer);
    for (const Scalar& load : loads_in(user)) {
      if (&buffer_of(version_read_by(load)) != &buffer || independent(load->indices)) continue;
      if (load->indices != writer.write || user.axes != writer.axes || buffer.is_argument)
        refuse(writer);
      watched_.insert(writer.version);
    }
  }

  ValueId value_of(size_t number) {
    Version& version = list_.versions[number];
    if (!version.value && version.store) make(list_.stores[*version.store]);
    if (!version.value)
      version.value = ops::full(builder_, buffer_of(number).type.shape, fill_of(number).value());
    return version.value.value();
  }

  /// The one constant that a version holds. What was never written holds zero.
  std::optional<Scalar> fill_of(size_t number) const {
    const Version& version = list_.versions[number];
    if (const auto found = fills_.find(number); found != fills_.end()) return found->second;
    if (version.store || buffer_of(number).is_argument) return {};
    return integer(buffer_of(number).type.dtype, 0);
  }

  Scalar element_of(size_t version, const Indices& indices) {
    if (const auto fill = fill_of(version)) return *fill;
    return builder_.at(value_of(version), indices);
  }

  Indices repeating_axes(const Store& store) const {
    Indices axes = store.axes;
    const Indices told = axes_kept_apart(store, store.write, buffer_of(store.version).type.shape);
    std::erase_if(axes, [&](const Index& axis) { return has_axis(told, axis); });
    return axes;
  }

  static Index step_among(const Indices& axes) { return linearize(axes, extents_of(axes)); }

  /// Turns loads of versions into loads of values; `own` gives those of the store's own buffer.
  Scalar resolve(const Store& store, const Scalar& root,
                 const std::function<Scalar(const Indices&)>& own) {
    return rewrite(root, [&](const Scalar& node) {
      if (!node->is_load()) return node;
      const size_t version = version_read_by(node);
      if (version == store.previous) return own(node->indices);
      for (const size_t watched : watched_) {
        const Store& writer = list_.stores[list_.versions[watched].store.value()];
        if (writer.axes != store.axes || (version != writer.previous && version != watched))
          continue;
        make(writer);
        const Index step = step_among(repeating_axes(writer)) + (version == watched ? 1 : 0);
        return builder_.at(histories_.at(watched), ops::joined(node->indices, {step}));
      }
      return element_of(version, node->indices);
    });
  }

  void make(const Store& written) {
    if (list_.versions[written.version].value || fills_.contains(written.version)) return;
    if (!started_.insert(written.version).second) refuse(written);
    Store store = written;
    const Buffer& buffer = buffer_of(store.version);
    const bool watched = watched_.contains(store.version);
    if (!watched) split_off_reduction(store);
    if (store.condition) {
      store.value = guard(store.condition, store.value,
                          load(Source::operand(store.previous), buffer.type.dtype, store.write));
    }
    if (store.value->op == ScalarOp::Constant && !buffer.is_argument && !watched &&
        writing_iteration(store.axes, store.write, buffer.type.shape,
                          make_axes(buffer.type.shape))) {
      fills_[store.version] = store.value;
      return;
    }
    const std::optional<ValueId> destination =
        buffer.is_argument ? std::optional(value_of(store.previous)) : std::nullopt;
    if (destination) save_for_later_readers(store, *destination);
    const ValueId value = watched ? make_with_history(store) : make_kernel(store);
    list_.versions[store.version].value = value;
    if (destination) {
      request(*builder_.definition(value), *destination);
      repeat_reads_of_shared_loop(written);
    } else if (writes_argument_) {
      builder_.definition(value)->purpose = Node::Purpose::Snapshot;
    }
  }

  /// A variable may hold an element from before the store, as in a swap.
  void save_for_later_readers(const Store& store, ValueId contents) {
    const auto reader = last_reader_.find(store.previous);
    if (reader == last_reader_.end() || reader->second <= list_.versions[store.version].store)
      return;
    const ValueId saved = ops::copy(builder_, contents);
    builder_.definition(saved)->purpose = Node::Purpose::Snapshot;
    saved_[store.previous] = saved;
  }

  /// An earlier store of the same loop reads its arguments again in the next iteration, after this
  /// write. Reading them once more shows that to the check, in case they share bytes with it.
  void repeat_reads_of_shared_loop(const Store& store) {
    std::set<size_t> buffers;
    for (const Store* earlier = list_.stores.data(); earlier != &store; ++earlier) {
      if (!share_a_loop(*earlier, store)) continue;
      for (const Scalar& load : loads_in(*earlier))
        buffers.insert(list_.versions[version_read_by(load)].buffer);
    }
    buffers.erase(list_.versions[store.version].buffer);
    for (size_t version = store.version; version-- > 0;) {
      if (buffers.erase(list_.versions[version].buffer) == 0 || !buffer_of(version).is_argument)
        continue;
      builder_.definition(ops::copy(builder_, value_of(version)))->purpose =
          Node::Purpose::Snapshot;
    }
  }

  void request(Node& node, ValueId destination) {
    node.requested_destination = destination;
    if (std::count(node.operands.begin(), node.operands.end(), destination) > 0) return;
    node.operands.push_back(destination);
    node.kernel()->operands.push_back(builder_.type(destination));
  }

  /// for i, k: c[i] = c[i] + x[i, k]   =>   for i: c[i] = c[i] + sum over k of x[i, k]
  void split_off_reduction(Store& store) const {
    const Indices reducing = repeating_axes(store);
    const std::optional<ScalarOp> reducer = reducer_of(store.value);
    const auto varies = [&](const Index& index) { return uses_any(index_value(index), reducing); };
    if (reducing.empty() || !reducer || !store.lookups.empty() ||
        std::any_of(store.write.begin(), store.write.end(), varies)) {
      return;
    }
    const auto is_own = [&](const Scalar& x) {
      return x->is_load() && version_read_by(x) == store.previous;
    };
    const size_t side = is_own(store.value->args[0]) ? 0 : 1;
    const Scalar accumulator = store.value->args[side];
    if (!is_own(accumulator) || accumulator->indices != store.write) return;
    Scalar term = store.value->args[1 - side];
    if (store.condition) term = guard(store.condition, term, identity(*reducer, term.dtype()));
    bool reads_own = false;
    visit(term, [&](const Scalar& node) { reads_own = reads_own || is_own(node); });
    const auto shares_loop = [&](size_t version) {
      return list_.stores[list_.versions[version].store.value()].axes == store.axes;
    };
    if (reads_own || std::any_of(watched_.begin(), watched_.end(), shares_loop)) return;
    const Scalar total = reduce(*reducer, extents_of(reducing),
                                [&](const Indices& k) { return substitute(term, reducing, k); });
    const std::optional<Scalar> start = fill_of(store.previous);
    const bool neutral = start && (*start)->bits == identity(*reducer, term.dtype())->bits;
    store.value = neutral ? total : binary(*reducer, accumulator, total);
    store.condition = {};
    std::erase_if(store.axes, [&](const Index& axis) { return has_axis(reducing, axis); });
  }

  ValueId make_kernel(const Store& store) {
    const Buffer& buffer = buffer_of(store.version);
    const Indices& shape = buffer.type.shape;
    Indices ordered = repeating_axes(store);
    // A function that writes each element of an argument once is read as a pure one.
    const bool pure = buffer.is_argument && ordered.empty();
    for (const Scalar& load : pure ? std::vector<Scalar>() : loads_in(store)) {
      if (version_read_by(load) != store.previous) continue;
      const Indices apart = axes_kept_apart(store, load->indices, shape);
      for (const Index& axis : store.axes) {
        if (!has_axis(apart, axis)) ordered.push_back(axis);
      }
    }
    const auto before = [&](const Indices& i) { return element_of(store.previous, i); };
    const auto own = [&](const Indices& i) {
      return ordered.empty() ? before(i) : load(Source::result(), buffer.type.dtype, i);
    };
    Piece piece{store.axes, store.write, resolve(store, store.value, own), store.lookups};
    for (LookupAxis& looked_up : piece.lookups)
      looked_up.position = resolve(store, looked_up.position, own);
    for (size_t i = 0; i < store.axes.size(); ++i) {
      if (has_axis(ordered, store.axes[i])) piece.sequential.push_back(i);
    }
    const Indices element = make_axes(shape);
    Piece whole{element, element};
    const auto point =
        ordered.empty() ? writing_iteration(store.axes, store.write, shape, element) : std::nullopt;
    whole.body = point ? substitute(piece.body, store.axes, *point) : before(element);
    const ValueId result =
        builder_.assemble(buffer.type, point ? std::vector{whole} : std::vector{whole, piece});
    if (saved_.contains(store.previous))
      list_.versions[store.previous].value = saved_[store.previous];
    return result;
  }

  /// Keeps what the buffer holds after each step, for another store of the same reduction. This is
  /// how argmax finds its position: it compares each element with the maximum so far.
  ValueId make_with_history(const Store& store) {
    const TensorType& type = buffer_of(store.version).type;
    const Indices steps = repeating_axes(store);
    const Index count = product(extents_of(steps));
    const Indices element = make_axes(type.shape);
    Piece piece{store.axes, ops::joined(store.write, {step_among(steps) + 1})};
    Indices spatial;
    for (size_t i = 0; i < store.axes.size(); ++i) {
      if (has_axis(steps, store.axes[i])) {
        piece.sequential.push_back(i);
      } else {
        spatial.push_back(store.axes[i]);
      }
    }
    if (!writing_iteration(spatial, store.write, type.shape, element)) refuse(store);
    piece.body = resolve(store, store.value, [&](const Indices& i) {
      if (i != store.write) refuse(store);
      return load(Source::result(), type.dtype, ops::joined(i, {step_among(steps)}));
    });
    const Piece first{element, ops::joined(element, {0}), element_of(store.previous, element)};
    const ValueId history =
        builder_.assemble({type.dtype, ops::joined(type.shape, {count + 1})}, {first, piece});
    histories_[store.version] = history;
    return builder_.compute(type.shape, [&](const Indices& i) {
      return builder_.at(history, ops::joined(i, {count}));
    });
  }

  Builder& builder_;
  const Module& module_;
  StoreList list_;
  bool writes_argument_ = false;
  // These are by version.
  std::map<size_t, size_t> last_reader_;
  std::map<size_t, Scalar> fills_;
  std::map<size_t, ValueId> histories_;
  std::map<size_t, ValueId> saved_;
  std::set<size_t> watched_;
  std::set<size_t> started_;
};

}  // namespace

ValueIds lower_loop_call(Builder& builder, const Module& module, const LoopCall& call) {
  return KernelMaker(builder, module, read_stores(builder, module, call)).run();
}

}  // namespace insitu::relax
