#pragma once

#include <compare>
#include <cstddef>
#include <cstdint>
#include <vector>

namespace insitu {

/// A position in one kind of table, which cannot be mixed up with a position in another.
template <typename Tag>
struct Id {
  int32_t number = -1;

  bool valid() const { return number >= 0; }
  auto operator<=>(const Id&) const = default;
};

/// A vector indexed by `Key`, an Id.
template <typename Key, typename T>
class IdVector {
 public:
  IdVector() = default;
  explicit IdVector(size_t count, const T& value = {}) : items_(count, value) {}

  Key add(T item) {
    items_.push_back(std::move(item));
    return Key{static_cast<int32_t>(items_.size() - 1)};
  }
  decltype(auto) operator[](Key key) { return items_.at(static_cast<size_t>(key.number)); }
  decltype(auto) operator[](Key key) const { return items_.at(static_cast<size_t>(key.number)); }
  void resize(size_t count) { items_.resize(count); }
  size_t size() const { return items_.size(); }
  auto begin() { return items_.begin(); }
  auto end() { return items_.end(); }
  auto begin() const { return items_.begin(); }
  auto end() const { return items_.end(); }

  std::vector<Key> ids() const {
    std::vector<Key> keys(items_.size());
    for (size_t i = 0; i < keys.size(); ++i) keys[i].number = static_cast<int32_t>(i);
    return keys;
  }

 private:
  std::vector<T> items_;
};

}  // namespace insitu
