#pragma once

#include <atomic>
#include <cstdint>
#include <memory>

namespace insitu {

/// Keeps the memory of one output for the next call, once the caller has let go of it. The system
/// would take a large block back, and then fault in and clear each page again.
///
/// Nothing is kept while the caller holds another tensor of this output, so the memory in use is
/// never more than the outputs'. It takes no lock.
class SpareOutput : public std::enable_shared_from_this<SpareOutput> {
 public:
  SpareOutput() = default;
  SpareOutput(const SpareOutput&) = delete;
  SpareOutput& operator=(const SpareOutput&) = delete;
  ~SpareOutput();

  /// As allocate_bytes.
  std::shared_ptr<void> allocate(int64_t bytes);
  /// Frees what it keeps, if anything.
  void release() { exchange(nullptr); }

 private:
  struct Block {
    std::shared_ptr<void> memory;
    int64_t capacity = 0;
  };

  std::unique_ptr<Block> exchange(std::unique_ptr<Block> block);

  std::atomic<Block*> spare_{nullptr};
  std::atomic<int64_t> held_{0};
};

}  // namespace insitu
