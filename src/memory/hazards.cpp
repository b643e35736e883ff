#include "memory/hazards.h"

#include <algorithm>

#include "memory/own_reads.h"

namespace insitu::memory {
namespace {

using Cause = Refusal::Cause;

/// Past these limits the answer is "unproved", which keeps planning and checking near-linear.
constexpr size_t kMostNeighbours = 256;
constexpr size_t kMostPartialReads = 8;
constexpr size_t kMostWitnesses = 32;

Refusal blame(Cause cause, ValueId witness, const Node* reader) {
  if (reader == nullptr) return {.cause = cause, .witness = witness};
  if (std::holds_alternative<UnknownCall>(reader->op)) cause = Cause::Unknown;
  return {.cause = cause, .witness = witness, .reader = reader->label, .place = reader->place};
}

/// One step's write, and what it may damage.
class Write {
 public:
  Write(const Arrangement& arrangement, Time time)
      : arrangement_(arrangement),
        facts_(arrangement.facts()),
        time_(time),
        step_(*arrangement.timeline().step(time)),
        bytes_(arrangement.written(time)) {}

  std::optional<Refusal> damage_to(ValueId value) const {
    if (arrangement_.timeline().life(value).writing.last >= time_) return std::nullopt;
    if (!may_overlap(bytes_, arrangement_.bytes(value), facts_)) return std::nullopt;
    if (auto refusal = find_later_reader(value)) return refusal;
    for (const Access& read : step_.reads) {
      if (read.value == value && !comes_first(read) && touches(read)) {
        return blame(Cause::OwnRead, value, step_.node);
      }
    }
    return std::nullopt;
  }

 private:
  bool touches(const Access& read) const {
    return may_overlap(bytes_, arrangement_.footprint(read), facts_);
  }

  std::optional<Refusal> find_later_reader(ValueId value) const {
    auto reads = arrangement_.timeline().reads_after(value, time_, kMostPartialReads + 1);
    for (const Read& read : reads) {
      bool damaged = !read.by_step || reads.size() > kMostPartialReads;
      if (!damaged) {
        const auto& loads = arrangement_.timeline().step(read.time)->reads;
        damaged = std::any_of(loads.begin(), loads.end(), [&](const Access& load) {
          return load.value == value && touches(load);
        });
      }
      if (damaged) return blame(Cause::Live, value, read.node);
    }
    return std::nullopt;
  }

  bool comes_first(const Access& read) const {
    const Region& source = arrangement_.region(read.value);
    const Region& target = arrangement_.region(step_.write.value);
    return source.storage == target.storage &&
           is_read_before_write(arrangement_.graph(), step_, read, source, target, bytes_, facts_);
  }

  const Arrangement& arrangement_;
  const SizeFacts& facts_;
  Time time_;
  const Step& step_;
  const ByteSet& bytes_;
};

/// What stops the steps that compute `value` from writing where it lies.
std::optional<Refusal> find_bad_write(const Arrangement& arrangement, const Buffer& buffer,
                                      ValueId value) {
  Interval writing = arrangement.timeline().life(value).writing;
  if (arrangement.timeline().step(writing.first) == nullptr) return std::nullopt;
  auto first = buffer.writes.lower_bound(writing.first);
  auto end = buffer.writes.upper_bound(writing.last);
  if (first == end) return std::nullopt;
  if (!buffer.is_writable) return Refusal{.cause = Cause::NotOwned};
  const ByteSet& bytes = arrangement.bytes(value);
  if (!is_injective(bytes, arrangement.facts())) return Refusal{.cause = Cause::Repeats};
  if (!fits_within(bytes, buffer.storage.bytes, arrangement.facts())) {
    return Refusal{.cause = Cause::Unproved};
  }
  for (auto time = first; time != end; ++time) {
    ValueIds live;
    if (!buffer.lives.find({*time, *time}, kMostNeighbours, live))
      return Refusal{.cause = Cause::Unproved};
    if (live.size() == 1) continue;
    Write write(arrangement, *time);
    std::optional<Refusal> found;
    for (ValueId other : live) {
      auto refusal = write.damage_to(other);
      // A later read is the plainer reason.
      if (refusal && refusal->cause != Cause::OwnRead) return refusal;
      if (!found) found = refusal;
    }
    if (found) return found;
  }
  return std::nullopt;
}

/// What the values that were in the buffer already would do to `value`.
std::optional<Refusal> find_damage(const Arrangement& arrangement, const Buffer& buffer,
                                   ValueId value, const ValueIds& moved) {
  const Life& life = arrangement.timeline().life(value);
  std::vector<Time> times;
  for (auto time = buffer.writes.upper_bound(life.writing.last);
       time != buffer.writes.end() && *time <= life.span().last; ++time) {
    if (times.size() == kMostNeighbours) return Refusal{.cause = Cause::Unproved};
    times.push_back(*time);
  }
  for (Time time : times) {
    ValueId written = arrangement.timeline().step(time)->write.value;
    if (std::binary_search(moved.begin(), moved.end(), written)) continue;
    if (auto refusal = Write(arrangement, time).damage_to(value)) return refusal;
  }
  return std::nullopt;
}

}  // namespace

std::optional<Refusal> find_hazard(const Arrangement& arrangement, const ValueIds& moved) {
  const Buffer& buffer = arrangement.buffers()[arrangement.region(moved[0]).storage];
  ValueIds sorted = moved;
  std::sort(sorted.begin(), sorted.end());
  for (ValueId value : sorted) {
    if (auto refusal = find_bad_write(arrangement, buffer, value)) return refusal;
    if (auto refusal = find_damage(arrangement, buffer, value, sorted)) return refusal;
  }
  return std::nullopt;
}

std::optional<Refusal> find_later_read(const Arrangement& arrangement, ValueId value, Time time) {
  const Timeline& timeline = arrangement.timeline();
  ValueIds live;
  arrangement.buffers()[arrangement.region(value).storage].lives.find({time, time}, kMostWitnesses,
                                                                      live);
  for (ValueId other : live) {
    if (timeline.life(other).writing.last >= time) continue;
    auto reads = timeline.reads_after(other, time, 1);
    if (!reads.empty() &&
        may_overlap(arrangement.bytes(value), arrangement.bytes(other), arrangement.facts())) {
      return blame(Cause::Live, other, reads[0].node);
    }
  }
  return std::nullopt;
}

}  // namespace insitu::memory
