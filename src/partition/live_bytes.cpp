#include "partition/live_bytes.h"

#include <algorithm>
#include <numeric>
#include <set>
#include <span>

#include "memory/borrowing.h"
#include "transform/expressions.h"

namespace insitu {
namespace {

/// Windows reach beyond their waves, and waves are uneven.
constexpr double kOverlappedShare = 0.9;

/// The operands that the node copies whole, if it lays its pieces side by side.
ValueIds parts_of_concat(const Editor& editor, const Node& node) {
  if (node.kernel() == nullptr || node.kernel()->pieces.size() < 2) return {};
  ValueIds parts;
  Index written = 0;
  for (const Piece& piece : node.kernel()->pieces) {
    Index points = product(extents_of(piece.axes));
    written = written + points;
    if (reads_operand(piece.body) && editor.type(value_read(piece.body)).element_count() == points)
      parts.push_back(value_read(piece.body));
  }
  return written == editor.type(node.results[0]).element_count() ? parts : ValueIds();
}

/// For each value that the planner is likely to build inside a concat's result, that result.
std::map<ValueId, ValueId> hosts_in(const Editor& editor, const Block& block) {
  std::map<ValueId, ValueId> hosts;
  auto host_of = [&](ValueId value) { return hosts.contains(value) ? hosts.at(value) : value; };
  for (auto node = block.nodes.rbegin(); node != block.nodes.rend(); ++node) {
    ValueIds parts = parts_of_concat(editor, *node);
    if (parts.empty()) continue;
    ValueId host = host_of(parts[0]);
    if (std::all_of(parts.begin(), parts.end(), [&](ValueId p) { return host_of(p) == host; })) {
      // A later concat has laid these parts side by side already.
      if (host != parts[0]) hosts.try_emplace(node->results[0], host);
    } else {
      for (ValueId part : parts) hosts.try_emplace(part, host_of(node->results[0]));
    }
  }
  return hosts;
}

}  // namespace

LiveBytes::LiveBytes(const Editor& editor, const Block& block,
                     const std::function<const Forecast&(const Node&)>& forecast_of)
    : bytes_(block.nodes.size() + 1) {
  const std::map<ValueId, ValueId> hosts = hosts_in(editor, block);
  std::set<ValueId> borrowers;
  auto bytes_of = [&](ValueId value) {
    if (hosts.contains(value) || borrowers.contains(value)) return 0.0;
    return static_cast<double>(editor.typical(editor.type(value).byte_count()));
  };
  for (size_t step = 0; step < block.nodes.size(); ++step) {
    for (ValueId operand : block.nodes[step].operands) {
      if (auto found = lifetimes_.find(operand); found != lifetimes_.end())
        found->second.last = step;
    }
    for (ValueId result : block.nodes[step].results) {
      if (!editor.is_pinned(result)) lifetimes_[result] = {step, step};
    }
  }
  for (const auto& [part, host] : hosts) {
    if (!lifetimes_.contains(part) || !lifetimes_.contains(host)) continue;
    Lifetime& whole = lifetimes_[host];
    whole.first = std::min(whole.first, lifetimes_[part].first);
    whole.last = std::max(whole.last, lifetimes_[part].last);
  }
  borrowers = find_borrowers(editor, block, bytes_of);
  for (const auto& [value, lifetime] : lifetimes_) {
    bytes_[lifetime.first] += bytes_of(value);
    bytes_[lifetime.last + 1] -= bytes_of(value);
  }
  std::partial_sum(bytes_.begin(), bytes_.end(), bytes_.begin());
  for (size_t step = 0; step < block.nodes.size(); ++step) {
    const Node& node = block.nodes[step];
    if (node.kernel() == nullptr || node.results.empty()) continue;
    const Forecast& tiles = forecast_of(node);
    const double written = lifetimes_.contains(node.results[0]) ? bytes_of(node.results[0]) : 0;
    double in_place = 0;
    double overlapped = 0;
    for (size_t i = 0; i < node.operands.size(); ++i) {
      const ValueId operand = node.operands[i];
      auto found = lifetimes_.find(operand);
      if (found == lifetimes_.end() || found->second.last != step) continue;
      if (std::ranges::count(tiles.overwritable, i) > 0) in_place += bytes_of(operand);
      if (std::ranges::count(tiles.followed, i) > 0)
        overlapped = std::max(overlapped, std::min(written, bytes_of(operand)));
    }
    overlapped *= kOverlappedShare * (1 - 1 / static_cast<double>(tiles.waves));
    bytes_[step] += tiles.scratch_bytes - std::max(std::min(in_place, written), overlapped);
  }
  peak_step_ = std::max_element(bytes_.begin(), bytes_.end()) - bytes_.begin();
}

std::set<ValueId> LiveBytes::find_borrowers(const Editor& editor, const Block& block,
                                            const std::function<double(ValueId)>& bytes_of) const {
  const Graph& graph = editor.graph();
  if (&block != &graph.body) return {};
  ValueIds outputs = block.results;
  for (const Carry& carry : graph.carried) std::erase(outputs, block.results[carry.output]);
  if (outputs.empty()) return {};
  const ValueId lender = std::ranges::max(outputs, {}, bytes_of);
  const auto writer = std::ranges::find_if(
      block.nodes, [&](const Node& node) { return std::ranges::count(node.results, lender) > 0; });
  if (writer == block.nodes.end()) return {};
  std::vector<double> room(writer - block.nodes.begin(), bytes_of(lender));
  std::multimap<double, ValueId, std::greater<>> by_size;
  for (const auto& [value, lifetime] : lifetimes_) {
    if (lifetime.last < room.size() && bytes_of(value) <= bytes_of(lender) &&
        memory::fits_for_loan(editor.type(value).byte_count(), editor.type(lender).byte_count()))
      by_size.emplace(bytes_of(value), value);
  }
  std::set<ValueId> borrowers;
  for (const auto& [bytes, value] : by_size) {
    const auto [first, last] = lifetimes_.at(value);
    const std::span during = std::span(room).subspan(first, last + 1 - first);
    if (std::ranges::min(during) < bytes) continue;
    for (double& each : during) each -= bytes;
    borrowers.insert(value);
  }
  return borrowers;
}

ValueIds LiveBytes::at_peak() const {
  ValueIds alive;
  for (const auto& [value, lifetime] : lifetimes_) {
    if (lifetime.first <= peak_step_ && peak_step_ <= lifetime.last) alive.push_back(value);
  }
  return alive;
}

double LiveBytes::peak_once_repeated(const LiveBytes& before, double goal) const {
  std::set<double> lowered;
  for (size_t step = 0; step < bytes_.size(); ++step) {
    if (at(step) < before.at(step)) lowered.insert(before.at(step));
  }
  double highest = 0;
  for (double each : bytes_) {
    if (each <= goal && !lowered.contains(each)) highest = std::max(highest, each);
  }
  return highest;
}

size_t LiveBytes::steps_above(double bytes) const {
  return std::count_if(bytes_.begin(), bytes_.end(), [&](double each) { return each > bytes; });
}

}  // namespace insitu
