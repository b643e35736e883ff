#include "runtime/sanitizer.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <mutex>
#include <unordered_map>

namespace insitu {
namespace {

/// Names one byte of one store. The bytes of a store have consecutive stamps; zero is no store.
using Stamp = uint64_t;

constexpr int64_t kPageBytes = 4096;
constexpr int kWriterShift = 40;
constexpr Stamp kStageBit = Stamp{1} << 63;
constexpr int kStageShift = 52;

Stamp stage_stamp(int64_t stage, int64_t position) {
  return kStageBit | static_cast<Stamp>(stage) << kStageShift |
         (static_cast<Stamp>(position) & ((Stamp{1} << kStageShift) - 1));
}

}  // namespace

struct ShadowMemory::State {
  const std::vector<std::string>* names = nullptr;
  std::mutex mutex;
  std::unordered_map<uintptr_t, std::array<Stamp, kPageBytes>> pages;
  std::unordered_map<int64_t, std::vector<Stamp>> tables;  ///< By value, then by position.
  Stamp stamped = 0;
  std::string failure;

  std::string name(int64_t value) const {
    if (value < 0) return "scratch";
    bool is_named = value < std::ssize(*names);
    return is_named ? (*names)[value] : fmt::format("value {}", value);
  }

  /// What a load finds, in words.
  std::string describe(Stamp stamp) const {
    if (stamp == 0) return "nothing";
    if ((stamp & kStageBit) == 0)
      return "a byte written for " + name(static_cast<int64_t>(stamp >> kWriterShift) - 1);
    const auto stage = static_cast<int64_t>((stamp ^ kStageBit) >> kStageShift);
    return fmt::format("byte {} of local{}", stamp ^ stage_stamp(stage, 0), stage);
  }

  void fail(abi::Context* context, std::string message) {
    if (!failure.empty()) return;
    failure = "the sanitizer found that " + std::move(message);
    std::atomic_ref(context->fault).store(-1);
  }

  /// The table's entries for these bytes, or null if the value has no such bytes.
  Stamp* entries(abi::Context* context, int64_t value, int64_t position, int64_t bytes) {
    std::vector<Stamp>& table = tables[value];
    if (position >= 0 && bytes >= 0 && position <= std::ssize(table) - bytes) {
      return table.data() + position;
    }
    fail(context, fmt::format("bytes [{}, {}) of {} are used, which has {}", position,
                              position + bytes, name(value), table.size()));
    return nullptr;
  }

  /// Calls `visitor(shadow, done, count)` on each page's part of an address range.
  template <typename Visitor>
  void for_each_page(const void* address, int64_t bytes, Visitor visitor) {
    for (int64_t done = 0; done < bytes;) {
      uintptr_t at = reinterpret_cast<uintptr_t>(address) + done;
      auto offset = static_cast<int64_t>(at % kPageBytes);
      int64_t count = std::min(bytes - done, kPageBytes - offset);
      visitor(pages[at / kPageBytes].data() + offset, done, count);
      done += count;
    }
  }

  /// With `keep`, bytes that have a stamp keep it: two inputs may be the same memory.
  void write(abi::Context* context, int64_t value, int64_t position, const void* address,
             int64_t bytes, bool keep) {
    Stamp* table = entries(context, value, position, bytes);
    if (table == nullptr) return;
    Stamp writer = static_cast<Stamp>(value + 1) << kWriterShift;
    for_each_page(address, bytes, [&](Stamp* shadow, int64_t done, int64_t count) {
      for (int64_t i = 0; i < count; ++i) {
        if (!keep || shadow[i] == 0) shadow[i] = writer ^ ++stamped;
        table[done + i] = shadow[i];
      }
    });
  }

  void read(abi::Context* context, int64_t value, int64_t position, const void* address,
            int64_t bytes) {
    const Stamp* table = entries(context, value, position, bytes);
    if (table == nullptr) return;
    for_each_page(address, bytes, [&](const Stamp* shadow, int64_t done, int64_t count) {
      for (int64_t i = 0; i < count && failure.empty(); ++i) {
        if (shadow[i] != 0 && shadow[i] == table[done + i]) continue;
        fail(context, fmt::format("a load of byte {} of {} finds {}", position + done + i,
                                  name(value), describe(shadow[i])));
      }
    });
  }

  void write_stage(int64_t stage, int64_t position, const void* address, int64_t bytes) {
    for_each_page(address, bytes, [&](Stamp* shadow, int64_t done, int64_t count) {
      for (int64_t i = 0; i < count; ++i) shadow[i] = stage_stamp(stage, position + done + i);
    });
  }

  void read_stage(abi::Context* context, int64_t stage, int64_t position, const void* address,
                  int64_t bytes) {
    for_each_page(address, bytes, [&](const Stamp* shadow, int64_t done, int64_t count) {
      for (int64_t i = 0; i < count && failure.empty(); ++i) {
        if (shadow[i] == stage_stamp(stage, position + done + i)) continue;
        fail(context, fmt::format("a load of byte {} of local{} finds {}", position + done + i,
                                  stage, describe(shadow[i])));
      }
    });
  }

  void move(const void* to, const void* from, int64_t bytes) {
    std::vector<Stamp> moved(bytes);
    for_each_page(from, bytes, [&](const Stamp* shadow, int64_t done, int64_t count) {
      std::copy_n(shadow, count, moved.data() + done);
    });
    for_each_page(to, bytes, [&](Stamp* shadow, int64_t done, int64_t count) {
      std::copy_n(moved.data() + done, count, shadow);
    });
  }

  /// Holds the state of a context's sanitizer for one hook.
  struct Guard {
    explicit Guard(abi::Context* context)
        : state(*static_cast<const ShadowMemory*>(context->sanitizer)->state_), lock(state.mutex) {}
    State* operator->() const { return &state; }

    State& state;
    std::scoped_lock<std::mutex> lock;
  };
};

ShadowMemory::ShadowMemory(const std::vector<std::string>& value_names)
    : abi::Sanitizer{}, state_(std::make_unique<State>()) {
  using abi::Context;
  using Guard = State::Guard;
  state_->names = &value_names;
  define = [](Context* context, int64_t value, int64_t bytes) {
    Guard(context)->tables[value].assign(std::max<int64_t>(bytes, 0), 0);
  };
  adopt = [](Context* context, int64_t value, int64_t position, const void* at, int64_t bytes) {
    Guard(context)->write(context, value, position, at, bytes, true);
  };
  load = [](Context* context, int64_t value, int64_t position, const void* at, int64_t bytes) {
    Guard(context)->read(context, value, position, at, bytes);
  };
  store = [](Context* context, int64_t value, int64_t position, const void* at, int64_t bytes) {
    Guard(context)->write(context, value, position, at, bytes, false);
  };
  forward = [](Context* context, int64_t value, int64_t position, int64_t source,
               int64_t source_position, int64_t bytes) {
    Guard state(context);
    const Stamp* from = state->entries(context, source, source_position, bytes);
    Stamp* to = state->entries(context, value, position, bytes);
    if (from != nullptr && to != nullptr && from != to) std::copy_n(from, bytes, to);
  };
  load_stage = [](Context* context, int64_t stage, int64_t position, const void* at,
                  int64_t bytes) {
    Guard(context)->read_stage(context, stage, position, at, bytes);
  };
  store_stage = [](Context* context, int64_t stage, int64_t position, const void* at,
                   int64_t bytes) { Guard(context)->write_stage(stage, position, at, bytes); };
  slide = [](Context* context, const void* to, const void* from, int64_t bytes) {
    Guard(context)->move(to, from, bytes);
  };
}

ShadowMemory::~ShadowMemory() = default;

std::string ShadowMemory::failure() const {
  std::scoped_lock lock(state_->mutex);
  return state_->failure;
}

}  // namespace insitu
