#pragma once

#include <cstdint>
#include <list>
#include <memory>
#include <mutex>
#include <unordered_map>

#include "base/small_vector.h"

namespace mg {

struct Specialization;

struct CacheInfo {
  int64_t hits = 0;
  int64_t misses = 0;
  int64_t evictions = 0;
  int64_t size = 0;

  void operator+=(const CacheInfo& other) {
    hits += other.hits;
    misses += other.misses;
    evictions += other.evictions;
    size += other.size;
  }
};

// Keeps the specialisations of one stage that were used most recently. Thread-safe.
class SpecializationCache {
 public:
  using Key = SmallVector<int64_t, 24>;
  using Value = std::shared_ptr<const Specialization>;

  explicit SpecializationCache(int64_t capacity) : capacity_(capacity) {}

  // Null when absent. Only a hit is counted here; `insert` counts the miss.
  Value find(const Key& key);
  // Returns what was evicted, if anything, for the caller to release outside its own locks.
  Value insert(const Key& key, Value value);
  CacheInfo info() const;

 private:
  struct Hash {
    size_t operator()(const Key& key) const;
  };
  using Recency = std::list<std::pair<Key, Value>>;

  int64_t capacity_;
  mutable std::mutex mutex_;
  Recency recent_first_;
  std::unordered_map<Key, Recency::iterator, Hash> entries_;
  CacheInfo counts_;
};

}  // namespace mg
