#include "memory/storages.h"

#include <algorithm>
#include <map>

#include "memory/borrowing.h"
#include "memory/stacking.h"

namespace insitu::memory {
namespace {

constexpr size_t kMostItemsToProbe = 4'000;

/// Something that needs room in the arena: a buffer, or the scratch of a kernel.
struct Tenant {
  Index bytes;
  StorageId buffer;
  ValueId kernel;
};

/// Sizes far from the typical ones: all small, all large, and large but for those that are
/// typically 1, as a batch is, or the reverse.
std::vector<std::map<std::string, int64_t>> far_sizes(const Graph& graph) {
  constexpr int64_t kFactor = 8;
  std::vector<std::map<std::string, int64_t>> probes(graph.symbols.empty() ? 0 : 4);
  for (const Symbol& symbol : graph.symbols) {
    int64_t small = std::max<int64_t>(symbol.typical / (2 * kFactor), 1);
    int64_t large = std::min(symbol.typical, INT64_MAX / kFactor) * kFactor;
    large = std::min(large, symbol.size.as_atom()->at_most.value_or(large));
    const std::string& name = symbol.size.name();
    probes[0][name] = small;
    probes[1][name] = large;
    probes[2][name] = symbol.typical == 1 ? small : large;
    probes[3][name] = symbol.typical == 1 ? large : small;
  }
  return probes;
}

class StorageAssigner {
 public:
  StorageAssigner(const Arrangement& arrangement, Plan& plan)
      : arrangement_(arrangement), plan_(plan), ids_(arrangement.buffers().size()) {}

  void run(int64_t threads, bool share) {
    if (share) loans_ = find_loans(arrangement_);
    add_buffers();
    add_kernels(threads);
    if (!share) {
      for (PackItem& item : items_) item = {item.bytes, 0, 1};
    }
    pack_arena(threads);
    assign_regions();
  }

 private:
  void add_buffers() {
    for (StorageId id : arrangement_.buffers().ids()) {
      const Buffer& buffer = arrangement_.buffers()[id];
      if (buffer.members.empty() || loans_.contains(id)) continue;
      Storage storage = buffer.storage;
      if (storage.kind == Storage::Kind::Arena) {
        tenants_.push_back({.bytes = storage.bytes, .buffer = id});
        items_.push_back({buffer.weight, buffer.span.first, buffer.span.last + 1});
        continue;
      }
      if (storage.kind == Storage::Kind::Constant) {
        storage.number = plan_.constants.size();
        plan_.constants.push_back(plan_.graph.values[buffer.members[0]].constant.value());
      }
      ids_[id] = plan_.storages.add(std::move(storage));
    }
  }

  void add_kernels(int64_t threads) {
    const Timeline& timeline = arrangement_.timeline();
    for_each_node(plan_.graph.body, [&](const Node& node) {
      if (node.kernel() == nullptr) return;
      ValueId result = node.results[0];
      KernelPlan& kernel = plan_.kernels[result];
      Interval when = timeline.life(result).writing;
      for (size_t piece = 0; piece < node.kernel()->pieces.size(); ++piece) {
        kernel.erased.push_back(arrangement_.is_erased(when.first + static_cast<Time>(piece)));
      }
      const Index& scratch = kernel.schedule->scratch_bytes;
      if (scratch == 0 || std::count(kernel.erased.begin(), kernel.erased.end(), false) == 0)
        return;
      if (auto bound = arrangement_.facts().largest(scratch)) {
        tenants_.push_back({.bytes = *bound * thread_count(), .kernel = result});
        items_.push_back({typical_bytes(plan_.graph, *bound, threads), when.first, when.last + 1});
      } else {
        kernel.scratch = plan_.storages.add({Storage::Kind::Heap, 0, scratch * thread_count()});
      }
    });
  }

  /// The items at the typical sizes, and then at others.
  std::vector<std::vector<PackItem>> problems(int64_t threads) const {
    std::vector<std::vector<PackItem>> all{items_};
    if (items_.size() > kMostItemsToProbe) return all;
    for (auto& sizes : far_sizes(plan_.graph)) {
      sizes[thread_count().name()] = threads;
      std::vector<PackItem> items = items_;
      try {
        for (size_t i = 0; i < items.size(); ++i) {
          int64_t bytes = evaluate(tenants_[i].bytes,
                                   [&](const AtomNode& size) { return sizes.at(size.name); });
          items[i].bytes = typical_bytes(plan_.graph, bytes);
        }
      } catch (const Error&) {  // No call has sizes that overflow.
        continue;
      }
      all.push_back(std::move(items));
    }
    return all;
  }

  void pack_arena(int64_t threads) {
    Stacking stacking = choose_stacking(problems(threads));
    size_t first_id = plan_.storages.size();
    for (size_t position = 0; position < items_.size(); ++position) {
      const Tenant& tenant = tenants_[stacking.rising[position]];
      Storage storage{Storage::Kind::Arena, 0, tenant.bytes};
      for (size_t lower : stacking.below[position]) {
        storage.below.push_back({static_cast<int32_t>(first_id + lower)});
      }
      StorageId id = plan_.storages.add(std::move(storage));
      if (tenant.buffer.valid()) {
        ids_[tenant.buffer] = id;
      } else {
        plan_.kernels[tenant.kernel].scratch = id;
      }
    }
  }

  void assign_regions() {
    plan_.regions.resize(plan_.graph.values.size());
    for (ValueId value : plan_.graph.values.ids()) {
      Region region = arrangement_.region(value);
      if (!region.storage.valid()) continue;
      if (auto loan = loans_.find(region.storage); loan != loans_.end()) {
        region.storage = loan->second.host;
        region.offset = region.offset + loan->second.offset;
        plan_.decisions[value].borrows = true;
      }
      region.storage = ids_[region.storage];
      plan_.regions[value] = std::move(region);
    }
  }

  const Arrangement& arrangement_;
  Plan& plan_;
  IdVector<StorageId, StorageId> ids_;  ///< From the arrangement's to the plan's.
  std::map<StorageId, Loan> loans_;
  std::vector<Tenant> tenants_;
  std::vector<PackItem> items_;  ///< For each tenant.
};

}  // namespace

void assign_storages(const Arrangement& arrangement, int64_t threads, bool share, Plan& plan) {
  StorageAssigner(arrangement, plan).run(threads, share);
}

int64_t arena_peak(const Arrangement& arrangement) {
  Profile profile = arrangement.profile();
  for (const auto& [id, loan] : find_loans(arrangement)) {
    profile.add(arrangement.buffers()[id].span, -arrangement.buffers()[id].weight);
  }
  return profile.peak();
}

}  // namespace insitu::memory
