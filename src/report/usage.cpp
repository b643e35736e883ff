#include "report/usage.h"

#include <algorithm>

#include "plan/plan.h"
#include "runtime/abi.h"
#include "support/arithmetic.h"
#include "support/suggest.h"

namespace insitu {

Usage::Usage(const Description& description, const std::map<std::string, int64_t>& sizes,
             int64_t threads)
    : description_(description),
      threads_(threads),
      offsets_(description.storages.size()),
      arenas_(1) {
  choose_sizes(sizes);
  for (const Description::Storage& storage : description.storages) {
    if (std::ranges::count(arenas_, storage.after, &Arena::after) == 0)
      arenas_.push_back({storage.after});
  }
  for (Arena& arena : arenas_) lay_out(arena);
}

void Usage::choose_sizes(const std::map<std::string, int64_t>& given) {
  std::vector<std::string> names;
  for (const Description::Size& size : description_.sizes) {
    const std::string& name = size.size.name();
    auto found = given.find(name);
    auto most = size.size.as_atom()->at_most;
    int64_t value = found != given.end() ? found->second : size.typical;
    if (value < 0) fail("the size '{}' cannot be {}", printable(name), value);
    if (found != given.end() && most && value > *most) {
      fail("the size '{}' is {}, over its bound of {}", printable(name), value, *most);
    }
    sizes_[name] = value;
    names.push_back(name);
  }
  for (const auto& [name, value] : given) {
    if (sizes_.contains(name)) continue;
    fail("the model has no symbolic size '{}'{}", printable(name), did_you_mean(name, names));
  }
}

int64_t Usage::at(const Index& size) const {
  return evaluate(size, [&](const AtomNode& variable) {
    if (variable.is_own) return threads_;
    auto found = sizes_.find(variable.name);
    if (found == sizes_.end()) fail("the memory plan mentions an unknown size");
    return found->second;
  });
}

std::vector<int64_t> Usage::at(const Indices& sizes) const {
  std::vector<int64_t> values;
  for (const Index& size : sizes) values.push_back(at(size));
  return values;
}

void Usage::lay_out(Arena& arena) {
  const std::vector<Description::Storage>& storages = description_.storages;
  std::vector<int64_t> changes(description_.steps.size() + 1);
  std::vector<int64_t> ends(storages.size());
  const auto lower_end = [&](size_t a, size_t b) { return ends[a] < ends[b]; };
  std::vector<size_t> members;
  for (size_t id = 0; id < storages.size(); ++id) {
    const Description::Storage& storage = storages[id];
    if (storage.after != arena.after || (storage.after.empty() && storage.kind != "arena"))
      continue;
    members.push_back(id);
    int64_t bytes = round_up(std::max<int64_t>(at(storage.bytes), 0), abi::kArenaAlignment);
    for (size_t lower : storage.below) offsets_[id] = std::max(offsets_[id], ends[lower]);
    for (const auto& [lower, distance] : storage.overlaps)
      offsets_[id] = std::max(offsets_[id], checked_add(offsets_[lower], distance));
    ends[id] = checked_add(offsets_[id], bytes);
    arena.bytes = std::max(arena.bytes, ends[id]);
    if (storage.first_step < 0) continue;
    for (const Description::Overlap& overlap : storage.overlaps) {
      int64_t step = std::max(storage.first_step, storages[overlap.lower].first_step);
      int64_t shared = std::max<int64_t>(std::min(ends[id], ends[overlap.lower]) - offsets_[id], 0);
      changes[step] = checked_add(changes[step], -shared);
      changes[step + 1] = checked_add(changes[step + 1], shared);
    }
    changes[storage.first_step] = checked_add(changes[storage.first_step], bytes);
    changes[storage.last_step + 1] = checked_add(changes[storage.last_step + 1], -bytes);
  }
  for (const std::vector<size_t>* stack = &members; !stack->empty();) {
    const Description::Storage& highest = storages[*std::ranges::max_element(*stack, lower_end)];
    arena.formula = arena.formula + highest.bytes;
    stack = &highest.below;
  }
  int64_t live = 0;
  for (size_t step = 0; step < description_.steps.size(); ++step) {
    live = checked_add(live, changes[step]);
    if (live <= arena.bound) continue;
    arena.bound = live;
    arena.peak_step = step;
  }
}

int64_t Usage::bytes_of(std::string_view kind) const {
  int64_t sum = 0;
  for (const Description::Storage& storage : description_.storages) {
    if (storage.kind == kind) sum = checked_add(sum, std::max<int64_t>(at(storage.bytes), 0));
  }
  return sum;
}

int64_t Usage::late_bytes() const {
  int64_t sum = 0;
  for (size_t i = 1; i < arenas_.size(); ++i) sum = checked_add(sum, arenas_[i].bytes);
  return sum;
}

int64_t Usage::state_bytes() const {
  int64_t sum = 0;
  for (const Description::Storage& storage : description_.storages) {
    if (storage.is_state) sum = checked_add(sum, at(storage.bytes));
  }
  return sum;
}

int64_t Usage::call_bytes() const {
  return checked_add(checked_add(arena_bytes(), late_bytes()), output_bytes());
}

int64_t Usage::total_bytes() const {
  return checked_add(checked_add(call_bytes(), state_bytes()),
                     checked_add(weight_bytes(), description_.code_bytes));
}

}  // namespace insitu
