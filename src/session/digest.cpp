#include "session/digest.h"

// Unlike OpenSSL's newer interface, this one has no global state to set up, lock or destroy.
#define OPENSSL_API_COMPAT 0x10101000L
#include <fmt/core.h>
#include <openssl/sha.h>

#include <vector>

#include "support/arithmetic.h"
#include "support/parallel.h"

namespace insitu {

Digest digest_of(std::string_view bytes) {
  SHA256_CTX state;
  SHA256_Init(&state);
  SHA256_Update(&state, bytes.data(), bytes.size());
  Digest digest{};
  SHA256_Final(digest.data(), &state);
  return digest;
}

std::string to_hex(const Digest& digest) {
  std::string text;
  for (const uint8_t byte : digest) text += fmt::format("{:02x}", byte);
  return text;
}

Digest digest_of_pieces(std::span<const Digest> pieces) {
  return digest_of({reinterpret_cast<const char*>(pieces.data()), pieces.size_bytes()});
}

Digest digest_of_contents(std::string_view bytes) {
  std::vector<Digest> pieces(ceil_divide(std::ssize(bytes), kDigestPieceBytes));
  in_parallel(pieces.size(), 2, [&](size_t i) {
    pieces[i] = digest_of(bytes.substr(i * kDigestPieceBytes, kDigestPieceBytes));
  });
  return digest_of_pieces(pieces);
}

}  // namespace insitu
