#include "generation/prefixes.h"

#include <algorithm>

namespace insitu::generation {
namespace {

/// Each state takes mappings of its own, of which a process has a limited number.
constexpr size_t kMostPrefixes = 128;

}  // namespace

int64_t Prefixes::shared_length(const Entry& entry, std::span<const Token> prompt) const {
  // The last token is read in any case, for its logits.
  const auto differs = std::ranges::mismatch(entry.tokens, prompt.first(prompt.size() - 1)).in1;
  int64_t length = differs - entry.tokens.begin();
  length -= length % decoder_.chunk();
  const bool is_alike =
      entry.last_switch == decoder_.last_switch(std::ssize(prompt)) && entry.last_switch < length;
  const bool is_reached = length == entry.state_length() || entry.state->can_rewind_to(length);
  return is_alike && is_reached ? length : 0;
}

void Prefixes::resume(Cursor& cursor, std::span<const Token> prompt) {
  auto best = entries_.end();
  int64_t length = 0;
  for (auto entry = entries_.begin(); entry != entries_.end(); ++entry) {
    if (const int64_t shared = shared_length(*entry, prompt); shared > length)
      std::tie(best, length) = std::tuple(entry, shared);
  }
  if (length == 0) return;
  entries_.splice(entries_.begin(), entries_, best);
  const int64_t whole = best->state_length();
  // A prompt that goes on from all of an entry will take its place, so it needs no copy.
  if (best->is_idle() && length == std::ssize(best->tokens)) {
    cursor.state = std::move(best->state);
    entries_.erase(best);
  } else {
    cursor.state = best->state->clone();
  }
  if (length < whole) cursor.state->rewind(length);
  // Going back frees no pages, and the bound counts only those in use.
  if (2 * length < whole) cursor.state = cursor.state->clone();
  cursor.length = length;
}

void Prefixes::offer(const Cursor& cursor, std::span<const Token> prompt) {
  const int64_t chunk = decoder_.chunk();
  const int64_t length = chunk == 0 ? 0 : std::ssize(prompt) / chunk * chunk;
  // What an encoder gave is a part of the state, and is not compared.
  if (length == 0 || cursor.length != length || most_bytes_ == 0 || !cursor.context->empty())
    return;
  Entry entry{{prompt.begin(), prompt.begin() + length}, decoder_.last_switch(std::ssize(prompt))};
  std::erase_if(entries_, [&](const Entry& known) {
    return known.last_switch == entry.last_switch && known.tokens == entry.tokens;
  });
  entry.is_copy = !cursor.state->always_rewinds();
  entry.state = entry.is_copy ? cursor.state->clone() : cursor.state;
  entries_.push_front(std::move(entry));
}

int64_t Prefixes::trim() {
  int64_t bytes = 0;
  size_t count = 0;
  std::erase_if(entries_, [&](const Entry& entry) {
    if (!entry.is_idle()) return false;
    const int64_t own = entry.state->used_bytes();
    // One that alone is over the bound goes, and takes no other with it.
    if (own > most_bytes_) return true;
    if (bytes + own > most_bytes_) count = kMostPrefixes;
    if (++count > kMostPrefixes) return true;
    bytes += own;
    return false;
  });
  return bytes;
}

}  // namespace insitu::generation
