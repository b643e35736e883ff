#include <unordered_map>

#include "kernel/contraction.h"
#include "kernel/kernel.h"

namespace insitu {
namespace {

class KernelIdentityWriter {
 public:
  Identity write(const Kernel& kernel) {
    add_list(kernel.operands);
    add(kernel.result);
    out_.add(kernel.scratch_budget.value_or(-1));
    add_list(kernel.locals);
    add_list(kernel.pieces);
    return out_.finish();
  }

 private:
  template <typename Item>
  void add_list(const std::vector<Item>& items) {
    out_.add(std::ssize(items));
    for (const Item& item : items) add(item);
  }

  void add(size_t position) { out_.add(static_cast<int64_t>(position)); }

  void add(const TensorType& type) {
    out_.add(static_cast<int64_t>(type.dtype));
    out_.add(type.shape);
  }

  void add(const Stage& stage) { add(Piece{stage.axes, stage.axes, stage.body}); }

  void add(const Piece& piece) {
    out_.forget_axes();
    nodes_.clear();
    out_.add(piece.axes);
    add_list(piece.sequential);
    add_list(piece.lookups);
    out_.add(piece.write);
    add(piece.body);
  }

  void add(const LookupAxis& found) {
    out_.add(found.axis);
    add(found.position);
  }

  /// An operation that was met before is written as its number, which keeps the bytes linear.
  void add(const Scalar& node) {
    if (!node->args.empty()) {
      const auto [entry, is_new] = nodes_.try_emplace(node.get(), nodes_.size());
      if (!is_new) return out_.add(-1 - entry->second);
    }
    constexpr int kByte = 8;
    out_.add(static_cast<int64_t>(node->op) | static_cast<int64_t>(node->dtype) << kByte |
             static_cast<int64_t>(node->reducer) << 2 * kByte |
             static_cast<int64_t>(node->source.kind) << 3 * kByte |
             static_cast<int64_t>(node->is_fallback) << 4 * kByte |
             static_cast<int64_t>(node->encoding != nullptr) << 5 * kByte);
    out_.add(node->is_load() ? node->source.number : static_cast<int64_t>(node->bits));
    out_.add(node->indices);
    add_list(node->args);
    if (!node->encoding) return;
    const auto& [shared, column, group, panel, dot] = *node->encoding;
    out_.add({static_cast<int64_t>(shared), column, group, panel, dot.to_bits()});
  }

  IdentityWriter out_;
  std::unordered_map<const ScalarNode*, int64_t> nodes_;
};

}  // namespace

Identity identity_of(const Kernel& kernel) { return KernelIdentityWriter().write(kernel); }

}  // namespace insitu
