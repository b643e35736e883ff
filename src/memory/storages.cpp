#include "memory/storages.h"

#include <algorithm>
#include <map>

#include "memory/borrowing.h"
#include "memory/stacking.h"
#include "memory/waves.h"

namespace insitu::memory {
namespace {

constexpr size_t kMostItemsToProbe = 4'000;

/// Something that needs room in an arena: a buffer, or the scratch of a kernel.
struct Tenant {
  Index bytes;
  StorageId buffer;
  ValueId kernel;
};

/// What is packed together.
struct Pool {
  std::vector<Tenant> tenants;
  std::vector<PackItem> items;  ///< For each tenant.
};

/// The sizes that get their values during a call, in the order in which they do.
Indices late_sizes_of(const Graph& graph) {
  Indices sizes;
  for_each_node(graph.body, [&](const Node& node) {
    if (const auto* bind = std::get_if<BindSize>(&node.op)) sizes.push_back(bind->size);
    if (const auto* loop = std::get_if<Loop>(&node.op)) sizes.push_back(loop->trip);
  });
  return sizes;
}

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
  StorageAssigner(const Arrangement& arrangement, const PlanOptions& options, Plan& plan)
      : arrangement_(arrangement),
        options_(options),
        plan_(plan),
        ids_(arrangement.buffers().size()),
        late_sizes_(late_sizes_of(plan.graph)) {}

  void run() {
    if (options_.reuse) loans_ = find_loans(arrangement_);
    add_buffers();
    add_kernels(options_.threads);
    for (auto& [symbol, pool] : pools_) {
      for (PackItem& item : pool.items) item = options_.reuse ? item : PackItem{item.bytes, 0, 1};
      pack_arena(pool, symbol);
    }
    assign_regions();
  }

 private:
  /// The position of the symbol that `bytes` is the last to wait for, if any.
  std::optional<size_t> awaited_symbol(const Index& bytes) const {
    if (!arrangement_.facts().depends_on_data(bytes)) return std::nullopt;
    auto last = std::find_if(late_sizes_.rbegin(), late_sizes_.rend(),
                             [&](const Index& size) { return bytes.uses(size); });
    ensure(last != late_sizes_.rend(), "a size that data decides is bound");
    const std::vector<Symbol>& symbols = plan_.graph.symbols;
    return std::ranges::find(symbols, *last, &Symbol::size) - symbols.begin();
  }

  void add_tenant(Tenant tenant, int64_t typical, Interval when) {
    Pool& pool = pools_[awaited_symbol(tenant.bytes)];
    pool.tenants.push_back(std::move(tenant));
    pool.items.push_back({typical, when.first, when.last + 1});
  }

  void add_buffers() {
    for (StorageId id : arrangement_.buffers().ids()) {
      const Buffer& buffer = arrangement_.buffers()[id];
      if (buffer.members.empty() || loans_.contains(id)) continue;
      Storage storage = buffer.storage;
      if (storage.kind == Storage::Kind::Arena || storage.kind == Storage::Kind::Heap) {
        add_tenant({.bytes = storage.bytes, .buffer = id}, buffer.weight, buffer.span);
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
      Index most = arrangement_.facts().largest(scratch).value_or(scratch);
      add_tenant({.bytes = most * thread_count(), .kernel = result},
                 typical_bytes(plan_.graph, most, threads), when);
    });
  }

  /// The items at the typical sizes, and then at others.
  std::vector<std::vector<PackItem>> problems(const Pool& pool, int64_t threads) const {
    std::vector<std::vector<PackItem>> all{pool.items};
    if (pool.items.size() > kMostItemsToProbe) return all;
    for (const auto& sizes : far_sizes(plan_.graph)) {
      std::vector<PackItem> items = pool.items;
      try {
        for (size_t i = 0; i < items.size(); ++i) {
          int64_t bytes = evaluate(pool.tenants[i].bytes, [&](const AtomNode& size) {
            return size.is_own ? threads : sizes.at(size.name);
          });
          items[i].bytes = typical_bytes(plan_.graph, bytes);
        }
      } catch (const Error&) {  // No call has sizes that overflow.
        continue;
      }
      all.push_back(std::move(items));
    }
    return all;
  }

  std::vector<WaveOption> find_wave_options(const Pool& pool, int64_t threads) const {
    std::map<StorageId, size_t> items;
    for (size_t item = 0; item < pool.tenants.size(); ++item) {
      if (pool.tenants[item].buffer.valid()) items[pool.tenants[item].buffer] = item;
    }
    return wave_options(arrangement_, plan_.kernels, items, threads);
  }

  void record_waves(const Pool& pool, const std::vector<WaveOption>& taken) {
    for (const auto& [result, operand, waves, overlap] : taken) {
      plan_.kernels[result].waves = waves;
      plan_.decisions[result].overlaps = operand;
      plan_.storages[ids_[pool.tenants[overlap.upper].buffer]].overlaps.push_back(
          {ids_[pool.tenants[overlap.lower].buffer], overlap.distance});
    }
  }

  void pack_arena(const Pool& pool, std::optional<size_t> symbol) {
    const int64_t threads = options_.threads;
    std::optional<WavePacking> in_waves;
    if (options_.reuse && options_.reorder && !symbol)
      in_waves = pack_in_waves(pool.items, find_wave_options(pool, threads));
    Stacking stacking = in_waves ? in_waves->stacking : choose_stacking(problems(pool, threads));
    size_t first_id = plan_.storages.size();
    for (size_t position = 0; position < pool.items.size(); ++position) {
      const Tenant& tenant = pool.tenants[stacking.rising[position]];
      Storage storage{symbol ? Storage::Kind::Heap : Storage::Kind::Arena, symbol.value_or(0),
                      tenant.bytes};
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
    if (in_waves) record_waves(pool, in_waves->taken);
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
  PlanOptions options_;
  Plan& plan_;
  IdVector<StorageId, StorageId> ids_;  ///< From the arrangement's to the plan's.
  Indices late_sizes_;
  std::map<StorageId, Loan> loans_;
  std::map<std::optional<size_t>, Pool> pools_;  ///< By the symbol that each waits for.
};

}  // namespace

void assign_storages(const Arrangement& arrangement, const PlanOptions& options, Plan& plan) {
  StorageAssigner(arrangement, options, plan).run();
}

int64_t arena_peak(const Arrangement& arrangement) {
  Profile profile = arrangement.profile();
  for (const auto& [id, loan] : find_loans(arrangement)) {
    profile.add(arrangement.buffers()[id].span, -arrangement.buffers()[id].weight);
  }
  return profile.peak();
}

}  // namespace insitu::memory
