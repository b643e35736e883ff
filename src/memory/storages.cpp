#include "memory/storages.h"

#include <algorithm>
#include <numeric>
#include <set>

#include "memory/lodging.h"
#include "memory/packing.h"

namespace insitu::memory {
namespace {

/// Something that needs room in the arena: a buffer, or the scratch of a kernel.
struct Tenant {
  Index bytes;
  StorageId buffer;
  ValueId kernel;
};

/// Links each storage to its neighbours among those alive when it starts. The others follow by
/// transitivity, so there are at most two links for each. `items` are in the order of their ids.
void link_neighbours(const std::vector<PackItem>& items, int32_t first_id, Plan& plan) {
  std::vector<std::tuple<int64_t, bool, int32_t>> events;
  for (size_t i = 0; i < items.size(); ++i) {
    events.emplace_back(items[i].start, true, first_id + static_cast<int32_t>(i));
    events.emplace_back(items[i].end, false, first_id + static_cast<int32_t>(i));
  }
  std::sort(events.begin(), events.end());
  std::set<StorageId> live;
  for (auto [time, starts, number] : events) {
    StorageId id{number};
    if (!starts) {
      live.erase(id);
      continue;
    }
    auto at = live.insert(id).first;
    if (at != live.begin()) plan.storages[id].below.push_back(*std::prev(at));
    if (std::next(at) != live.end()) plan.storages[*std::next(at)].below.push_back(id);
  }
}

class StorageAssigner {
 public:
  StorageAssigner(const Arrangement& arrangement, Plan& plan)
      : arrangement_(arrangement), plan_(plan), ids_(arrangement.buffers().size()) {}

  void run(int64_t threads, bool share) {
    if (share) lodgings_ = find_lodgings(arrangement_);
    add_buffers();
    add_kernels(threads);
    if (!share) {
      for (PackItem& item : items_) item = {item.bytes, 0, 1};
    }
    pack_arena();
    assign_regions();
  }

 private:
  void add_buffers() {
    for (StorageId id : arrangement_.buffers().ids()) {
      const Buffer& buffer = arrangement_.buffers()[id];
      if (buffer.members.empty() || lodgings_.contains(id)) continue;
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
      const Index& scratch = kernel.schedule.scratch_bytes;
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

  void pack_arena() {
    Packing packing = pack(items_);
    std::vector<size_t> rising(items_.size());
    std::iota(rising.begin(), rising.end(), 0);
    std::stable_sort(rising.begin(), rising.end(),
                     [&](size_t a, size_t b) { return packing.offsets[a] < packing.offsets[b]; });
    auto first_id = static_cast<int32_t>(plan_.storages.size());
    std::vector<PackItem> items;
    for (size_t i : rising) {
      const Tenant& tenant = tenants_[i];
      StorageId id = plan_.storages.add({Storage::Kind::Arena, 0, tenant.bytes});
      if (tenant.buffer.valid()) {
        ids_[tenant.buffer] = id;
      } else {
        plan_.kernels[tenant.kernel].scratch = id;
      }
      items.push_back(items_[i]);
    }
    link_neighbours(items, first_id, plan_);
  }

  void assign_regions() {
    plan_.regions.resize(plan_.graph.values.size());
    for (ValueId value : plan_.graph.values.ids()) {
      Region region = arrangement_.region(value);
      if (!region.storage.valid()) continue;
      if (auto lodging = lodgings_.find(region.storage); lodging != lodgings_.end()) {
        region.storage = lodging->second.host;
        region.offset = region.offset + lodging->second.offset;
        plan_.decisions[value].lodged = true;
      }
      region.storage = ids_[region.storage];
      plan_.regions[value] = std::move(region);
    }
  }

  const Arrangement& arrangement_;
  Plan& plan_;
  IdVector<StorageId, StorageId> ids_;  ///< From the arrangement's to the plan's.
  std::map<StorageId, Lodging> lodgings_;
  std::vector<Tenant> tenants_;
  std::vector<PackItem> items_;  ///< For each tenant.
};

}  // namespace

void assign_storages(const Arrangement& arrangement, int64_t threads, bool share, Plan& plan) {
  StorageAssigner(arrangement, plan).run(threads, share);
}

int64_t arena_peak(const Arrangement& arrangement) {
  Profile profile = arrangement.profile();
  for (const auto& [id, lodging] : find_lodgings(arrangement)) {
    profile.add(arrangement.buffers()[id].span, -arrangement.buffers()[id].weight);
  }
  return profile.peak();
}

}  // namespace insitu::memory
