#pragma once

#include <cstdint>
#include <memory>

namespace insitu {

/// Working memory that is kept from call to call, unless a call was an unusually large one.
class Arena {
 public:
  /// At least `bytes`, aligned to a page, valid until `finish_call`.
  void* start_call(int64_t bytes);
  /// `sizes_vary` says that the next call may need less.
  void finish_call(bool sizes_vary);

 private:
  void give_back();

  std::shared_ptr<void> pages_;
  int64_t capacity_ = 0;
  int64_t last_need_ = 0;
  int64_t need_before_ = 0;
};

}  // namespace insitu
