#include "session/variant_table.h"

#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <thread>

#include "session/assumptions.h"
#include "support/fork.h"
#include "support/interruption.h"

namespace insitu {
namespace {

constexpr size_t kMostGroups = 512;
/// Beyond the bytes of the largest group, which may hold the weights that the others share.
constexpr int64_t kMostAddedBytes = 256 << 20;
/// So many stay whatever their size, since a model whose variants are large also compiles slowly.
constexpr size_t kLeastGroups = 8;
constexpr size_t kMostRecent = 8;

}  // namespace

VariantTable::VariantTable(Variants initial)
    : initial_(std::make_shared<VariantSet>(std::move(initial))) {}

std::shared_ptr<const VariantSet> VariantTable::set_for(const OnnxFeed& feed) const {
  if (has_grown_) {
    const ForkSafeLock lock(mutex_);
    if (const auto found = sets_.find(feed); found != sets_.end()) return found->second;
  }
  return feed.empty() ? initial_ : std::make_shared<VariantSet>(Variants());
}

std::vector<std::pair<ImportOptions, VariantTable::Variant>> VariantTable::added() const {
  const ForkSafeLock lock(mutex_);
  std::vector<std::pair<ImportOptions, Variant>> firsts;
  for (const auto& [key, group] : groups_) {
    if (key.first.empty()) firsts.emplace_back(group.import, group.variants[0]);
  }
  return firsts;
}

VariantTable::Variant VariantTable::find_or_add(const OnnxFeed& feed, const ImportOptions& import,
                                                const std::function<Variants()>& make) {
  const Key key(feed, variant_key(import));
  // Unlike waiting on a condition variable, polling survives a fork and notices Ctrl-C.
  for (;; std::this_thread::sleep_for(std::chrono::milliseconds(2))) {
    allow_interruption();
    const ForkSafeLock lock(mutex_);
    if (const auto found = groups_.find(key); found != groups_.end())
      return found->second.variants[0];
    if (std::exchange(makers_[key], getpid()) != getpid()) break;
  }
  try {
    const Variants variants = make();
    const ForkSafeLock lock(mutex_);
    makers_.erase(key);
    add(key, import, variants);
    return variants[0];
  } catch (...) {
    const ForkSafeLock lock(mutex_);
    makers_.erase(key);
    throw;
  }
}

void VariantTable::note_use(const Variant& variant) {
  if (!has_grown_) return;
  const ForkSafeLock lock(mutex_);
  std::erase(recent_, variant);
  recent_.insert(recent_.begin(), variant);
  if (recent_.size() <= kMostRecent) return;
  recent_.back()->release_memory();
  recent_.pop_back();
}

int64_t VariantTable::own_bytes_of(const Variants& variants) const {
  std::map<const char*, int64_t> constants;
  int64_t bytes = 0;
  for (const Variant& variant : variants) {
    const Program& program = variant->program();
    // The code is both kept and loaded.
    bytes += 2 * std::ssize(program.code.view) + std::ssize(program.description.view);
    for (const Bytes& constant : program.constants)
      constants[constant.view.data()] = std::ssize(constant.view);
  }
  const auto drop_shared = [&](const Variants& others) {
    for (const Variant& other : others) {
      for (const Bytes& constant : other->program().constants)
        constants.erase(constant.view.data());
    }
  };
  drop_shared(initial_->all());
  for (const auto& [key, group] : groups_) drop_shared(group.variants);
  for (const auto& [address, size] : constants) bytes += size;
  return bytes;
}

void VariantTable::add(const Key& key, const ImportOptions& import, Variants variants) {
  const int64_t own_bytes = own_bytes_of(variants);
  const auto is_full = [&] {
    int64_t total = own_bytes;
    int64_t largest = own_bytes;
    for (const auto& [known, group] : groups_) {
      total += group.own_bytes;
      largest = std::max(largest, group.own_bytes);
    }
    return groups_.size() >= kMostGroups ||
           (groups_.size() >= kLeastGroups && total - largest > kMostAddedBytes);
  };
  while (is_full()) {
    const auto victim = groups_.extract(std::next(groups_.begin(), random_() % groups_.size()));
    rebuild_set(victim.key().first);
  }
  groups_.emplace(key, Group{import, std::move(variants), groups_added_++, own_bytes});
  rebuild_set(key.first);
  has_grown_ = true;
}

void VariantTable::rebuild_set(const OnnxFeed& feed) {
  std::map<int64_t, const Group*> in_order;
  for (const auto& [key, group] : groups_) {
    if (key.first == feed) in_order[group.number] = &group;
  }
  sets_.erase(feed);
  if (in_order.empty()) return;
  Variants all = feed.empty() ? initial_->all() : Variants();
  for (const auto& [number, group] : in_order)
    all.insert(all.end(), group->variants.begin(), group->variants.end());
  sets_[feed] = std::make_shared<VariantSet>(std::move(all));
}

}  // namespace insitu
