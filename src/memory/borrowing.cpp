#include "memory/borrowing.h"

#include <algorithm>

#include "runtime/abi.h"
#include "support/arithmetic.h"

namespace insitu::memory {
namespace {

constexpr size_t kMostHosts = 16;
constexpr size_t kMostNeighboursInHost = 64;

/// Proofs of this kind add up, so the checker can retrace any stack of tenants in one step.
bool is_evidently_at_most(const Index& a, const Index& b) {
  Index slack = b - a;
  for (const Term& term : slack.terms()) {
    if (term.coefficient < 0) return false;
    for (const Atom& atom : term.atoms) {
      if (atom->kind != AtomKind::Size) return false;
    }
  }
  return slack.constant_term() >= 0;
}

/// A size rounded up to the alignment, where a polynomial can say so.
std::optional<Index> aligned_size(const Index& bytes) {
  if (auto fixed = bytes.as_constant()) return round_up(*fixed, abi::kArenaAlignment);
  return exact_div(bytes, abi::kArenaAlignment) ? std::optional(bytes) : std::nullopt;
}

class Host {
 public:
  Host(StorageId id, Index bytes, Interval vacant)
      : id_(id), bytes_(std::move(bytes)), vacant_(vacant) {}

  /// Takes in a buffer at the lowest offset that is free throughout its life.
  std::optional<Loan> admit(const Buffer& buffer) {
    const Index& bytes = buffer.storage.bytes;
    if (!vacant_.contains(buffer.span) || !fits_for_loan(bytes, bytes_)) return std::nullopt;
    ValueIds found;
    if (!index_.find(buffer.span, kMostNeighboursInHost, found)) return std::nullopt;
    Indices offsets{0};
    for (ValueId tenant : found) offsets.push_back(tenants_[tenant].second);
    std::optional<Index> lowest;
    for (const Index& offset : offsets) {
      Index end = offset + bytes;
      if (lowest && !is_evidently_at_most(offset, *lowest)) continue;
      if (!aligned_size(offset) || !is_evidently_at_most(end, bytes_)) continue;
      bool is_free = std::all_of(found.begin(), found.end(), [&](ValueId tenant) {
        const auto& [first, last] = tenants_[tenant];
        return is_evidently_at_most(end, first) || is_evidently_at_most(last, offset);
      });
      if (is_free) lowest = offset;
    }
    if (!lowest) return std::nullopt;
    tenants_[buffer.members[0]] = {*lowest, *lowest + aligned_size(bytes).value_or(bytes)};
    index_.insert(buffer.span, buffer.members[0]);
    return Loan{id_, *lowest};
  }

  const Index& bytes() const { return bytes_; }

 private:
  StorageId id_;
  Index bytes_;
  Interval vacant_;
  IntervalIndex index_;
  std::map<ValueId, std::pair<Index, Index>> tenants_;  ///< By first member: start and end.
};

std::vector<Host> find_hosts(const Arrangement& arrangement) {
  const Graph& graph = arrangement.graph();
  std::vector<Host> hosts;
  for (StorageId id : arrangement.buffers().ids()) {
    const Buffer& buffer = arrangement.buffers()[id];
    const Storage& storage = buffer.storage;
    if (!buffer.is_writable || arrangement.facts().depends_on_data(storage.bytes)) continue;
    // The state lasts until the end, so it is never vacant.
    if (storage.kind == Storage::Kind::Output) {
      hosts.emplace_back(id, storage.bytes, Interval{0, buffer.span.first - 1});
    } else if (storage.kind == Storage::Kind::Input) {
      hosts.emplace_back(id, storage.bytes,
                         Interval{buffer.span.last + 1, arrangement.timeline().length() - 1});
    }
  }
  std::stable_sort(hosts.begin(), hosts.end(), [&](const Host& a, const Host& b) {
    return typical_bytes(graph, a.bytes()) > typical_bytes(graph, b.bytes());
  });
  if (hosts.size() > kMostHosts) hosts.erase(hosts.begin() + kMostHosts, hosts.end());
  return hosts;
}

bool can_borrow(const Arrangement& arrangement, const Buffer& buffer) {
  if (!buffer.is_movable || buffer.members.empty() || buffer.storage.kind != Storage::Kind::Arena) {
    return false;
  }
  return std::all_of(buffer.members.begin(), buffer.members.end(), [&](ValueId member) {
    const ByteSet& bytes = arrangement.bytes(member);
    return !bytes.empty && !bytes.unknown && is_evidently_at_most(0, bytes.offset) &&
           is_evidently_at_most(bytes.end, buffer.storage.bytes);
  });
}

}  // namespace

bool fits_for_loan(const Index& bytes, const Index& room) {
  return is_evidently_at_most(bytes, room);
}

std::map<StorageId, Loan> find_loans(const Arrangement& arrangement) {
  const auto& buffers = arrangement.buffers();
  std::vector<StorageId> homeless = buffers.ids();
  std::erase_if(homeless, [&](StorageId id) { return !can_borrow(arrangement, buffers[id]); });
  std::stable_sort(homeless.begin(), homeless.end(),
                   [&](StorageId a, StorageId b) { return buffers[a].weight > buffers[b].weight; });
  std::vector<Host> hosts = find_hosts(arrangement);
  std::map<StorageId, Loan> loans;
  for (StorageId id : homeless) {
    for (Host& host : hosts) {
      if (auto loan = host.admit(buffers[id])) {
        loans.emplace(id, *loan);
        break;
      }
    }
  }
  return loans;
}

}  // namespace insitu::memory
