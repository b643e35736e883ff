#pragma once

#include <sys/types.h>

#include <atomic>
#include <functional>
#include <map>
#include <mutex>
#include <random>

#include "graph/import_options.h"
#include "onnx/import.h"
#include "runtime/variant_set.h"

namespace insitu {

/// The loaded variants of one session, for any number of threads. Those of one feed have the same
/// inputs, and form a VariantSet.
///
/// The initial ones stay. Those that calls add are bounded in count and in bytes, and past either
/// bound a random one goes. Dropping the oldest would miss on every call of a cycle that is a
/// little too long.
class VariantTable {
 public:
  using Variant = VariantSet::Variant;
  using Variants = std::vector<Variant>;

  explicit VariantTable(Variants initial);

  const VariantSet& initial() const { return *initial_; }
  /// It may be empty.
  std::shared_ptr<const VariantSet> set_for(const OnnxFeed& feed) const;
  /// The first variant of each compile that was added for no feed, with its options.
  std::vector<std::pair<ImportOptions, Variant>> added() const;

  /// The first of the variants for these options. If there are none, one caller makes them, and any
  /// other that wants the same waits for it.
  Variant find_or_add(const OnnxFeed& feed, const ImportOptions& import,
                      const std::function<Variants()>& make);
  /// Only the variants that ran last keep their arenas between calls.
  void note_use(const Variant& variant);

 private:
  using Key = std::pair<OnnxFeed, std::string>;
  struct Group {
    ImportOptions import;
    Variants variants;
    int64_t number = 0;     ///< Rises with each group.
    int64_t own_bytes = 0;  ///< What it does not share with those before it.
  };

  // These need the lock.
  void add(const Key& key, const ImportOptions& import, Variants variants);
  int64_t own_bytes_of(const Variants& variants) const;
  void rebuild_set(const OnnxFeed& feed);

  /// Until a variant is added, a call takes no lock.
  const std::shared_ptr<const VariantSet> initial_;
  std::atomic<bool> has_grown_ = false;

  mutable std::mutex mutex_;  ///< For all below. Never held during a compile.
  std::map<Key, Group> groups_;
  std::map<OnnxFeed, std::shared_ptr<const VariantSet>> sets_;
  std::map<Key, pid_t> makers_;  ///< A child of `fork` does not wait for its parent's threads.
  Variants recent_;              ///< The latest first.
  int64_t groups_added_ = 0;
  std::minstd_rand random_;
};

}  // namespace insitu
