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

void Progress::wait_until_fewer_than(size_t count) {
  std::unique_lock lock(mutex_);
  advanced_.wait(lock, [&] { return open_.size() < count; });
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

uint64_t Hazards::last_use(const std::map<Addresses, Use>& uses, const TensorData& view,
                           uint64_t Use::* kind) {
  const Addresses ours = addresses_of(view);
  uint64_t last = 0;
  for (const auto& [theirs, use] : uses) {
    if (theirs.first >= ours.second) break;
    if (theirs.second > ours.first) last = std::max(last, use.*kind);
  }
  return last;
}

uint64_t Hazards::last_conflict(Views reads, Views writes) const {
  uint64_t last = 0;
  for (const auto& [views, kind] : {std::pair(reads, &Use::write), std::pair(writes, &Use::any)}) {
    for (const TensorData& view : views) {
      last = std::max(last, last_use(untracked_, view, kind));
      if (!buffer_of(view).is_tracked()) last = std::max(last, last_use(tracked_, view, kind));
    }
  }
  return last;
}

uint64_t Hazards::last_write(const TensorData& view) const {
  return std::max(last_use(untracked_, view, &Use::write), last_use(tracked_, view, &Use::write));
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
