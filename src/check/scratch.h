#pragma once

#include <map>

#include "tile/program.h"

namespace insitu::check {

/// Proves that each of a program's buffers holds its window within the thread's scratch, and says
/// which of them are apart.
class ScratchLayout {
 public:
  ScratchLayout(const tile::Schedule& schedule, const tile::Program& program);

  const tile::Buffer& buffer(size_t stage) const;
  bool are_apart(size_t a, size_t b);

 private:
  bool ends_by(const tile::Buffer& buffer, const Index& limit) const;
  bool is_in_scratch(const Index& offset) const;

  const std::vector<std::optional<tile::Buffer>>& buffers_;
  std::map<std::pair<size_t, size_t>, bool> apart_;
};

}  // namespace insitu::check
