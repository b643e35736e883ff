#include "runtime/arena.h"

#include <utility>

#include "support/pages.h"

namespace insitu {
namespace {

constexpr int64_t kAlwaysKeptBytes = int64_t{4} << 20;
constexpr int64_t kKeptOnlyIfUsualBytes = int64_t{32} << 20;

}  // namespace

void* Arena::start_call(int64_t bytes) {
  need_before_ = std::exchange(last_need_, bytes);
  if (bytes > capacity_ || (capacity_ > kAlwaysKeptBytes && bytes < capacity_ / 4)) give_back();
  if (pages_ == nullptr) {
    pages_ = allocate_pages(bytes, true);
    capacity_ = bytes;
  }
  return pages_.get();
}

void Arena::finish_call(bool sizes_vary) {
  if (sizes_vary && capacity_ > kKeptOnlyIfUsualBytes && need_before_ < last_need_ / 2) give_back();
}

void Arena::give_back() {
  pages_.reset();
  capacity_ = 0;
}

}  // namespace insitu
