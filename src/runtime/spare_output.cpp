#include "runtime/spare_output.h"

#include "support/arithmetic.h"
#include "support/pages.h"

namespace insitu {

SpareOutput::~SpareOutput() { release(); }

std::unique_ptr<SpareOutput::Block> SpareOutput::exchange(std::unique_ptr<Block> block) {
  return std::unique_ptr<Block>(spare_.exchange(block.release()));
}

std::shared_ptr<void> SpareOutput::allocate(int64_t bytes) {
  constexpr int64_t kLeastKeptBytes = 64 << 10;
  std::unique_ptr<Block> block = exchange(nullptr);
  if (bytes < kLeastKeptBytes) return allocate_bytes(bytes);
  if (!block || block->capacity < bytes || block->capacity - bytes > bytes / 8) {
    // An output that has just grown, as a cache does with each token, gets room to grow again.
    const int64_t capacity = checked_add(bytes, block && block->capacity < bytes ? bytes / 16 : 0);
    block.reset();
    block = std::make_unique<Block>(Block{allocate_bytes(capacity), capacity});
  }
  ++held_;
  Block* lent = block.release();
  return {lent->memory.get(), [lent, lender = weak_from_this()](void*) {
            std::unique_ptr<Block> returned(lent);
            const std::shared_ptr<SpareOutput> keeper = lender.lock();
            if (keeper && --keeper->held_ == 0) keeper->exchange(std::move(returned));
          }};
}

}  // namespace insitu
