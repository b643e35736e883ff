#pragma once

#include <map>
#include <string>
#include <vector>

#include "report/description.h"

namespace insitu {

/// The memory of one call: a description at one set of sizes.
class Usage {
 public:
  /// Storages that are packed together: the arena, or those that wait for one size.
  struct Arena {
    std::string after;  ///< The size that data decides. Empty for the arena itself.
    int64_t bytes = 0;
    Index formula;      ///< Of the stack that is highest at these sizes, without alignment.
    int64_t bound = 0;  ///< The peak of live bytes.
    size_t peak_step = 0;
  };

  /// A size that is not named takes its typical value. Throws Error for one that is unknown or
  /// out of range.
  Usage(const Description& description, const std::map<std::string, int64_t>& sizes,
        int64_t threads);

  int64_t at(const Index& size) const;
  std::vector<int64_t> at(const Indices& sizes) const;
  /// Within its arena.
  int64_t offset(size_t storage) const { return offsets_[storage]; }

  /// The first is the arena itself.
  const std::vector<Arena>& arenas() const { return arenas_; }
  int64_t arena_bytes() const { return arenas_[0].bytes; }
  int64_t late_bytes() const;
  int64_t weight_bytes() const { return bytes_of("constant"); }
  int64_t output_bytes() const { return bytes_of("output"); }
  int64_t state_bytes() const;
  /// What a call adds to a loaded model and its state.
  int64_t call_bytes() const;
  int64_t total_bytes() const;

 private:
  void choose_sizes(const std::map<std::string, int64_t>& given);
  void lay_out(Arena& arena);
  int64_t bytes_of(std::string_view kind) const;

  const Description& description_;
  int64_t threads_;
  std::map<std::string, int64_t> sizes_;
  std::vector<int64_t> offsets_;
  std::vector<Arena> arenas_;
};

}  // namespace insitu
