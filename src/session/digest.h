#pragma once

#include <array>
#include <concepts>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace insitu {

/// A SHA-256 hash. Nobody can make two contents with the same one, so it can stand for them.
using Digest = std::array<uint8_t, 32>;

Digest digest_of(std::string_view bytes);
std::string to_hex(const Digest& digest);

/// Large contents are hashed in pieces of this size, on several threads.
constexpr int64_t kDigestPieceBytes = 1 << 20;
/// The digest of contents, from those of their pieces.
Digest digest_of_pieces(std::span<const Digest> pieces);
/// The same, from the contents themselves.
Digest digest_of_contents(std::string_view bytes);

/// Hashes a list of values, in such a way that no two lists give the same bytes.
class Hasher {
 public:
  template <typename... Values>
  void add(const Values&... values) {
    (add_one(values), ...);
  }
  Digest finish() const { return digest_of(bytes_); }

 private:
  template <typename Value>
  void add_one(const Value& value) {
    if constexpr (std::convertible_to<Value, std::string_view>) {
      const std::string_view text = value;
      add_one(text.size());
      bytes_ += text;
    } else if constexpr (std::is_scalar_v<Value>) {
      bytes_.append(reinterpret_cast<const char*>(&value), sizeof value);
    } else if constexpr (requires { value.has_value(); }) {
      add_one(value.has_value());
      if (value) add_one(*value);
    } else if constexpr (requires { value.second; }) {
      add(value.first, value.second);
    } else {
      add_one(value.size());
      for (const auto& item : value) add_one(item);
    }
  }

  std::string bytes_;
};

}  // namespace insitu
