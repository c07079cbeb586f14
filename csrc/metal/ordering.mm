#include "metal/ordering.h"

#include <algorithm>

#include "metal/objects/buffers.h"

namespace mg::metal {

uint64_t Progress::begin() {
  const std::lock_guard lock(mutex_);
  open_.insert(last_begun_ + 1);
  return ++last_begun_;
}

void Progress::end(uint64_t number) noexcept {
  const std::lock_guard lock(mutex_);
  open_.erase(number);
  last_ended_ = open_.empty() ? last_begun_ : *open_.begin() - 1;
  event_.signaledValue = last_ended_;
  advanced_.notify_all();
}

uint64_t Progress::last_begun() const {
  const std::lock_guard lock(mutex_);
  return last_begun_;
}

uint64_t Progress::last_ended() const {
  const std::lock_guard lock(mutex_);
  return last_ended_;
}

id<MTLSharedEvent> Progress::gate(uint64_t number) {
  std::unique_lock lock(mutex_);
  if (!event_) advanced_.wait(lock, [&] { return last_ended_ >= number; });
  return last_ended_ >= number ? nil : event_;
}

// Private buffers may share a heap, so all memory without an address counts as one byte.
Hazards::Addresses Hazards::addresses_of(const TensorData& view) {
  if (!view.buffer->host_visible()) return {0, 1};
  const auto start = reinterpret_cast<uintptr_t>(view.buffer->address());
  const auto [first, end] = view.byte_range();
  return {start + first, start + end};
}

uint64_t Hazards::last_conflict(Views reads, Views writes) const {
  uint64_t last = 0;
  const auto search = [&](const std::map<Addresses, Use>& uses, Addresses ours, uint64_t Use::* kind) {
    for (const auto& [theirs, use] : uses) {
      if (theirs.first >= ours.second) break;
      if (theirs.second > ours.first) last = std::max(last, use.*kind);
    }
  };
  for (const auto& [views, kind] : {std::pair(reads, &Use::write), std::pair(writes, &Use::any)}) {
    for (const TensorData& view : views) {
      search(untracked_, addresses_of(view), kind);
      if (!buffer_of(view).is_tracked()) search(tracked_, addresses_of(view), kind);
    }
  }
  return last;
}

void Hazards::record(Views reads, Views writes, uint64_t number) {
  const auto use_of = [&](const TensorData& view) -> Use& {
    return (buffer_of(view).is_tracked() ? tracked_ : untracked_)[addresses_of(view)];
  };
  for (const TensorData& view : reads) use_of(view).any = number;
  for (const TensorData& view : writes) use_of(view) = {number, number};
}

void Hazards::forget_through(uint64_t number) {
  const auto has_ended = [&](const auto& entry) { return entry.second.any <= number; };
  std::erase_if(tracked_, has_ended);
  std::erase_if(untracked_, has_ended);
}

}  // namespace mg::metal
