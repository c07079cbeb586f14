// What keeps work in order where Metal does not. Commits are numbered from 1, and 0 stands for none.
#pragma once

#include <condition_variable>
#include <map>
#include <mutex>
#include <set>
#include <span>

#include "memory/tensor_data.h"
#include "metal/apple.h"

namespace mg::metal {

// How far the commits have ended. Safe from any thread.
class Progress {
 public:
  explicit Progress(id<MTLDevice> device) : event_([device newSharedEvent]) {}

  uint64_t begin();
  void end(uint64_t number) noexcept;
  uint64_t last_begun() const;
  // Every commit up to this one has ended.
  uint64_t last_ended() const;

  // Blocks while this many commits have not ended.
  void wait_until_fewer_than(size_t count);

  // An event that reaches `number` once every commit up to it has ended, or nil when they have. In a sandbox
  // that denies shared events, this blocks until then.
  id<MTLSharedEvent> gate(uint64_t number);

 private:
  // The host signals it. A command buffer that fails would skip a signal of its own.
  id<MTLSharedEvent> event_;
  mutable std::mutex mutex_;
  std::condition_variable advanced_;
  std::set<uint64_t> open_;
  uint64_t last_begun_ = 0;
  uint64_t last_ended_ = 0;
};

// The memory that unfinished commits use. Metal orders the uses of one tracked MTLBuffer, but not those of
// two MTLBuffers over the same pages.
class Hazards {
 public:
  using Views = std::span<const TensorData>;

  // The last commit that these uses must follow, and that Metal would not make them follow.
  uint64_t last_conflict(Views reads, Views writes) const;
  // The last commit that writes any of a view, which may be of any device's buffer.
  uint64_t last_write(const TensorData& view) const;
  void record(Views reads, Views writes, uint64_t number);
  void forget_through(uint64_t number);

 private:
  using Addresses = std::pair<uintptr_t, uintptr_t>;
  struct Use {
    uint64_t any = 0;
    uint64_t write = 0;
  };

  static Addresses addresses_of(const TensorData& view);
  static uint64_t last_use(const std::map<Addresses, Use>& uses, const TensorData& view,
                           uint64_t Use::* kind);

  std::map<Addresses, Use> tracked_;
  std::map<Addresses, Use> untracked_;
};

}  // namespace mg::metal
