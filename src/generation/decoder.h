#pragma once

#include <map>
#include <memory>
#include <set>
#include <span>

#include "generation/export.h"
#include "generation/settings.h"
#include "session/session.h"

namespace insitu::generation {

using Tensors = std::map<std::string, Tensor>;

/// A text as far as the decoder has read it.
struct Cursor {
  std::shared_ptr<State> state;  ///< Null before its first token.
  int64_t length = 0;
  std::shared_ptr<const Tensors> context;  ///< What the encoder gave, by the decoder's names.
  /// Whether its last step was in a variant whose calls may follow each other in one batch.
  bool takes_drafts = false;
};

/// Some further tokens of a text.
struct Read {
  Cursor* cursor = nullptr;
  std::span<const Token> tokens;
  bool follows = false;  ///< It is one token, after the one token of the Read before it.
  Tensor logits;         ///< Those after the last token, in float32.
};

struct DecoderOptions {
  CompileOptions compile;
  CacheSettings cache;
  /// The most tokens of a text. It is at most, and by default, what the model has positions for.
  std::optional<int64_t> max_length;
  bool poison = false;
  bool flush_subnormals = false;
};

/// The files of an export, compiled for one text at a time, and fed by the roles of their inputs.
class Decoder {
 public:
  /// What `step`, the first call and `encoder` were compiled to earlier. Any may be empty.
  using Programs = std::array<std::vector<Program>, 3>;

  Decoder(Export files, DecoderOptions options, Programs programs = {});

  const Export& files() const { return files_; }
  /// In the order of Programs. The last two may be null.
  std::array<const Session*, 3> sessions() const {
    return {step_.get(), first_.get(), encoder_.get()};
  }
  int64_t vocabulary() const { return vocabulary_; }
  int64_t max_length() const { return max_length_; }

  /// The context of each of `count` texts. `inputs` have a row for each text, or one for all.
  std::vector<std::shared_ptr<const Tensors>> encode(const std::optional<Tensors>& inputs,
                                                     size_t count) const;

  /// How many tokens a prompt is read by. It is zero if a prompt is read whole, by a form of the
  /// decoder that takes no caches.
  int64_t chunk() const { return first_ ? 0 : chunk_; }
  /// Texts can share their caches only if this is equal. It is 0 before the first switch.
  int64_t last_switch(int64_t length) const;
  /// How many tokens to read next, after `read` of a text's `length`. A text is always cut at the
  /// same places, since a quantised decoder rounds a chunk's tokens together.
  int64_t next_count(int64_t read, int64_t length) const;

  /// Reads whose groups are equal can share a batch.
  int group_of(const Read& read) const;
  /// Makes reads of one group, each with the bits that it would get alone. Throws BatchError, and
  /// then no cursor has moved.
  void read(std::span<Read> reads) const;

 private:
  std::unique_ptr<Session> compile(const PinnedSource& source, CompileOptions options,
                                   std::vector<Program> programs) const;
  CompileOptions step_options(bool reads_prompts) const;
  std::string role_of(const std::string& port) const;
  /// The arguments of a call of `session` that reads these tokens at this position.
  Tensors feed(const Session& session, const Read& read, int64_t position) const;
  /// A cursor with the caches that a text's first call has given, and no length yet.
  Cursor with_caches(const Tensors& encoded, const BatchedCall& call) const;

  Export files_;
  DecoderOptions options_;
  std::map<std::string, std::string> ports_;  ///< Their names, by role.
  std::set<int64_t> switches_;
  std::string logits_;
  int64_t max_length_ = 0;
  int64_t vocabulary_ = 0;
  int64_t chunk_ = 0;
  std::unique_ptr<Session> step_;
  std::unique_ptr<Session> first_;
  std::unique_ptr<Session> encoder_;
};

}  // namespace insitu::generation
