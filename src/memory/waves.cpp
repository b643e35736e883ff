#include "memory/waves.h"

#include <algorithm>

#include "index/constant_bounds.h"
#include "runtime/abi.h"
#include "support/arithmetic.h"

namespace insitu::memory {
namespace {

/// Each wave ends in a barrier, and starts its sliding windows afresh.
constexpr int64_t kMostWaves = 8;
/// The share of the threads' turns that waves may leave idle, beyond what one launch would.
constexpr double kMostIdleShare = 0.15;
/// Waves must save this share of the arena, and so many bytes.
constexpr double kLeastSavedShare = 0.05;
constexpr int64_t kLeastSavedBytes = 32 << 10;
/// The arena may be this much above its bound, if fewer waves then do.
constexpr double kSlack = 1.02;

/// [first, end) of a buffer's bytes.
struct Span {
  int64_t first = INT64_MAX;
  int64_t end = 0;
};

/// What the tiles of some steps of one loop read and write.
class Reach {
 public:
  Reach(const Arrangement& arrangement, const Node& node, const tile::Schedule& schedule,
        size_t counter, int64_t first, int64_t count)
      : arrangement_(arrangement),
        node_(node),
        kernel_(schedule.kernel),
        program_(schedule.pieces[0]),
        loops_{program_.counters[counter]},
        steps_{first + Index::axis(count)} {
    add(program_.body);
  }

  bool is_known() const { return is_known_; }
  Span of(StorageId buffer) const {
    Span span = spans_.contains(buffer) ? spans_.at(buffer) : Span{};
    return {std::max<int64_t>(span.first, 0),
            std::min(span.end, arrangement_.buffers()[buffer].storage.bytes.constant_term())};
  }

 private:
  void add(const tile::Statements& statements) {
    for (const tile::Statement& statement : statements) {
      if (const auto* compute = std::get_if<tile::Compute>(&statement.op)) {
        add(compute->destination, compute->box, compute->lead);
      } else if (const auto* sum = std::get_if<tile::Accumulate>(&statement.op)) {
        add(Source::local(sum->stage), program_.buffers[sum->stage]->window, 0);
      } else if (const auto* chunks = std::get_if<tile::ChunkLoop>(&statement.op)) {
        add(chunks->body);
      } else {
        sliding_ = &std::get<tile::SlidingLoop>(statement.op);
        add(sliding_->body);
      }
    }
  }

  void add(Source destination, const tile::Box& box, int64_t lead) {
    const bool is_stage = destination != Source::result();
    const Indices& axes =
        is_stage ? kernel_.locals[destination.number].axes : kernel_.pieces[0].axes;
    Indices point;
    for (const auto& [origin, extent] : box) {
      Index moved = origin;
      if (sliding_ != nullptr) {
        moved = substitute(origin, {sliding_->position},
                           {program_.counters.back() + sliding_->lead - Index::axis(lead + 1)});
      }
      point.push_back(substitute(moved, loops_, steps_) + Index::axis(extent));
    }
    if (!is_stage) touch(node_.results[0], point, true);
    visit(is_stage ? kernel_.locals[destination.number].body : kernel_.pieces[0].body,
          [&](const Scalar& load) {
            if (!load->is_load() || load->source.kind != Source::Kind::Operand) return;
            ValueId operand = node_.operands[load->source.number];
            if (!arrangement_.buffers()[arrangement_.region(operand).storage].is_movable) return;
            is_known_ &= load->op == ScalarOp::Load;
            Indices indices;
            for (const Index& index : load->indices)
              indices.push_back(substitute(index, axes, point));
            if (is_known_) touch(operand, indices, false);
          });
  }

  void touch(ValueId value, const Indices& indices, bool is_store) {
    const Region& region = arrangement_.region(value);
    const TensorType& type = arrangement_.graph().type(value);
    int64_t first = region.offset.constant_term();
    int64_t last = first;
    is_known_ &= region.offset.is_constant();
    for (size_t d = 0; d < indices.size() && is_known_; ++d) {
      auto bounds = constant_bounds(indices[d]);
      auto stride = region.strides[d].as_constant();
      is_known_ = bounds && stride && *stride >= 0;
      if (!is_known_) return;
      if (is_store) bounds->highest = std::min(bounds->highest, type.shape[d].constant_term() - 1);
      first += bounds->lowest * *stride;
      last += bounds->highest * *stride;
    }
    Span& span = spans_[region.storage];
    span = {std::min(span.first, first), std::max(span.end, last + size_of(type.dtype))};
  }

  const Arrangement& arrangement_;
  const Node& node_;
  const Kernel& kernel_;
  const tile::Program& program_;
  Indices loops_;
  Indices steps_;
  const tile::SlidingLoop* sliding_ = nullptr;
  std::map<StorageId, Span> spans_;
  bool is_known_ = true;
};

/// The counts of steps in a wave that keep the threads busy, the largest first.
std::vector<int64_t> wave_lengths(int64_t steps, int64_t tiles, int64_t threads) {
  const int64_t each = tiles / steps;
  std::vector<int64_t> lengths;
  for (int64_t waves = 2; waves <= std::min(kMostWaves, steps); ++waves) {
    const int64_t least = ceil_divide(steps, waves);
    for (int64_t length : {least, round_up(least, threads)}) {
      const int64_t turns = steps / length * ceil_divide(length * each, threads) +
                            ceil_divide(steps % length * each, threads);
      if (length >= (lengths.empty() ? steps : lengths.back()) ||
          static_cast<double>(turns) >
              (1 + kMostIdleShare) * static_cast<double>(ceil_divide(tiles, threads))) {
        continue;
      }
      lengths.push_back(length);
    }
  }
  return lengths;
}

/// How far above the result the operand must start, or with the last wave first, the reverse.
int64_t least_distance(const std::vector<Reach>& waves, StorageId read, StorageId written,
                       bool are_reversed) {
  int64_t distance = 1;
  for (size_t early = 0; early < waves.size(); ++early) {
    for (size_t late = early; late < waves.size(); ++late) {
      distance = std::max(distance,
                          are_reversed ? waves[early].of(read).end - waves[late].of(written).first
                                       : waves[early].of(written).end - waves[late].of(read).first);
    }
  }
  return round_up(distance, abi::kArenaAlignment);
}

/// The largest operand whose buffer is packed, and is last used by this step.
std::optional<ValueId> dying_operand(const Arrangement& arrangement, Time time,
                                     const std::map<StorageId, size_t>& items) {
  std::optional<ValueId> found;
  int64_t largest = kLeastSavedBytes;
  for (const Access& read : arrangement.timeline().step(time)->reads) {
    StorageId id = arrangement.region(read.value).storage;
    const Buffer& buffer = arrangement.buffers()[id];
    if (items.contains(id) && buffer.span.last == time && buffer.storage.bytes.is_constant() &&
        buffer.weight > largest) {
      std::tie(found, largest) = std::pair(read.value, buffer.weight);
    }
  }
  return found;
}

int64_t saving_of(const PackOverlap& overlap, const std::vector<PackItem>& items) {
  return std::clamp<int64_t>(items[overlap.lower].bytes - overlap.distance, 0,
                             items[overlap.upper].bytes);
}

int64_t time_of(const PackOverlap& overlap, const std::vector<PackItem>& items) {
  return std::max(items[overlap.lower].start, items[overlap.upper].start);
}

/// The live bytes at each time at which an item starts.
std::map<int64_t, int64_t> loads_of(const std::vector<PackItem>& items) {
  std::map<int64_t, int64_t> loads;
  int64_t live = 0;
  sweep_items(items, [&](size_t item, bool starts) {
    live += starts ? items[item].bytes : -items[item].bytes;
    if (starts) loads[items[item].start] = live;
  });
  return loads;
}

}  // namespace

std::vector<WaveOption> wave_options(const Arrangement& arrangement,
                                     const IdVector<ValueId, KernelPlan>& kernels,
                                     const std::map<StorageId, size_t>& items, int64_t threads) {
  std::vector<WaveOption> options;
  const Profile& profile = arrangement.profile();
  for (Time time = 0; time < arrangement.timeline().length(); ++time) {
    const Step* step = arrangement.timeline().step(time);
    // An overlap at best halves what a step needs.
    if (step == nullptr || step->is_builtin || !step->node->kernel()->is_plain() ||
        arrangement.is_erased(time) || 2 * profile.peak({time, time}) <= profile.peak()) {
      continue;
    }
    const ValueId result = step->write.value;
    const StorageId written = arrangement.region(result).storage;
    const Buffer& buffer = arrangement.buffers()[written];
    const auto operand = dying_operand(arrangement, time, items);
    const tile::Schedule& schedule = *kernels[result].schedule;
    const Indices counts = extents_of(schedule.pieces[0].counters);
    const auto slowest = std::ranges::find_if(counts, [](const Index& n) { return n != 1; });
    if (!operand || !items.contains(written) || buffer.span.first != time ||
        !buffer.storage.bytes.is_constant() || slowest == counts.end() ||
        !sizes_of(schedule.kernel).empty() || !schedule.tile_count(0).is_constant() ||
        schedule.tile_count(0) == 0) {
      continue;
    }
    const StorageId read = arrangement.region(*operand).storage;
    const auto counter = static_cast<size_t>(slowest - counts.begin());
    const int64_t steps = slowest->constant_term();
    for (int64_t length : wave_lengths(steps, schedule.tile_count(0).constant_term(), threads)) {
      std::vector<Reach> waves;
      for (int64_t first = 0; first < steps; first += length) {
        waves.emplace_back(arrangement, *step->node, schedule, counter, first,
                           std::min(length, steps - first));
      }
      if (read == written || !std::ranges::all_of(waves, &Reach::is_known)) break;
      options.push_back(
          {result,
           *operand,
           {counter, length, false},
           {items.at(written), items.at(read), least_distance(waves, read, written, false)}});
      options.push_back(
          {result,
           *operand,
           {counter, length, true},
           {items.at(read), items.at(written), least_distance(waves, read, written, true)}});
    }
  }
  return options;
}

std::optional<WavePacking> pack_in_waves(const std::vector<PackItem>& items,
                                         const std::vector<WaveOption>& options) {
  const std::map<int64_t, int64_t> loads = loads_of(items);
  std::map<int64_t, int64_t> least = loads;
  for (const WaveOption& option : options) {
    const int64_t time = time_of(option.overlap, items);
    least[time] = std::min(least[time], loads.at(time) - saving_of(option.overlap, items));
  }
  int64_t bound = 0;
  for (const auto& [time, bytes] : least) bound = std::max(bound, bytes);
  const auto goal = static_cast<int64_t>(kSlack * static_cast<double>(bound));
  const int64_t peak = peak_of(items);
  const int64_t worthwhile =
      peak - std::max(kLeastSavedBytes,
                      static_cast<int64_t>(kLeastSavedShare * static_cast<double>(peak)));
  if (goal > worthwhile) return std::nullopt;

  // For each direction: the first option that reaches the goal, or else the last.
  std::map<std::pair<size_t, size_t>, WaveOption> chosen;
  for (const WaveOption& option : options) {
    const int64_t load = loads.at(time_of(option.overlap, items));
    if (load <= goal || saving_of(option.overlap, items) == 0) continue;
    WaveOption& known =
        chosen.try_emplace({option.overlap.lower, option.overlap.upper}, option).first->second;
    if (load - saving_of(known.overlap, items) > goal &&
        option.overlap.distance < known.overlap.distance) {
      known = option;
    }
  }
  std::vector<PackOverlap> overlaps;
  overlaps.reserve(chosen.size());
  for (const auto& [pair, option] : chosen) overlaps.push_back(option.overlap);
  const std::optional<Packing> packing = pack_overlapping(items, overlaps, goal);
  if (!packing || packing->bytes > worthwhile) return std::nullopt;
  WavePacking packed{stacking_of(items, packing->offsets, overlaps)};
  for (const PackOverlap& used : packed.stacking.overlaps)
    packed.taken.push_back(chosen.at({used.lower, used.upper}));
  return packed;
}

}  // namespace insitu::memory
