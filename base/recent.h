#pragma once

#include <list>
#include <map>

namespace refluent::execution {

/// A cache that keeps the values most recently asked for.
template <typename Key, typename Value>
class Recent {
 public:
  explicit Recent(size_t capacity) : capacity_(capacity) {}

  /// The value for `key`, which `make` gives if there is none. It stays valid until the next call.
  template <typename Make>
  Value& get(const Key& key, const Make& make) {
    if (const auto found = places_.find(key); found != places_.end()) {
      entries_.splice(entries_.begin(), entries_, found->second);
      return entries_.front().second;
    }
    std::list<Entry> made;
    made.emplace_back(key, make());
    places_.emplace(key, made.begin());
    entries_.splice(entries_.begin(), made);
    if (entries_.size() > capacity_) {
      places_.erase(entries_.back().first);
      entries_.pop_back();
    }
    return entries_.front().second;
  }

  /// Drops the values whose keys `is_stale` picks.
  template <typename Predicate>
  void erase_if(const Predicate& is_stale) {
    std::erase_if(places_, [&](const auto& place) { return is_stale(place.first); });
    std::erase_if(entries_, [&](const Entry& entry) { return is_stale(entry.first); });
  }

 private:
  using Entry = std::pair<Key, Value>;

  size_t capacity_;
  std::list<Entry> entries_;
  std::map<Key, typename std::list<Entry>::iterator> places_;
};

}  // namespace refluent::execution
