#include "runtime/stages/specialization_cache.h"

namespace mg {

size_t SpecializationCache::Hash::operator()(const Key& key) const {
  size_t hash = 0;
  for (const int64_t word : key)
    hash = (hash ^ static_cast<size_t>(word)) * 0x9e3779b97f4a7c15U + (hash >> 29U);
  return hash;
}

SpecializationCache::Value SpecializationCache::find(const Key& key) {
  const std::lock_guard lock(mutex_);
  if (recent_first_.empty()) return nullptr;
  if (recent_first_.front().first != key) {
    const auto found = entries_.find(key);
    if (found == entries_.end()) return nullptr;
    recent_first_.splice(recent_first_.begin(), recent_first_, found->second);
  }
  ++counts_.hits;
  return recent_first_.front().second;
}

SpecializationCache::Value SpecializationCache::insert(const Key& key, Value value) {
  const std::lock_guard lock(mutex_);
  ++counts_.misses;
  recent_first_.emplace_front(key, std::move(value));
  entries_[key] = recent_first_.begin();
  if (static_cast<int64_t>(entries_.size()) <= capacity_) return nullptr;
  Value evicted = std::move(recent_first_.back().second);
  entries_.erase(recent_first_.back().first);
  recent_first_.pop_back();
  ++counts_.evictions;
  return evicted;
}

CacheInfo SpecializationCache::info() const {
  const std::lock_guard lock(mutex_);
  CacheInfo info = counts_;
  info.size = static_cast<int64_t>(entries_.size());
  return info;
}

}  // namespace mg
