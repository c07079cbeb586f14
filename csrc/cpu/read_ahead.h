// A step that streams weights is as slow as memory, yet memory rests between such steps. So a thread that
// waits for work fetches the start of its next share meanwhile.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>

namespace mg::cpu {

// It only prefetches, so the memory may be freed at any time.
class ReadAhead {
 public:
  static ReadAhead& of_this_thread() {
    thread_local ReadAhead own;
    return own;
  }

  // The share is one of `shares`, and starts at this fraction of the weights. The first call for the same
  // weights counts, since a thread starts on its own share and then helps with the others.
  void expect(std::span<const std::byte> weights, double fraction, int shares) {
    if (weights.data() == weights_) return;
    weights_ = weights.data();
    const auto skipped = static_cast<size_t>(fraction * static_cast<double>(weights.size()));
    next_ = reinterpret_cast<uintptr_t>(weights_) + skipped;
    end_ = next_ + std::min({weights.size() / shares, weights.size() - skipped, kMostBytes});
  }

  // Fetches a few lines, or says that there are none left.
  bool advance() {
    if (next_ >= end_) return false;
    for (int line = 0; line < kLinesAtOnce; ++line, next_ += kLineBytes)
      __builtin_prefetch(reinterpret_cast<const void*>(next_), 0, 2);  // NOLINT(*-no-int-to-ptr)
    return true;
  }

 private:
  // Half of a second-level cache.
  static constexpr size_t kMostBytes = 512 << 10;
  static constexpr int kLinesAtOnce = 4;
  static constexpr int kLineBytes = 64;

  const std::byte* weights_ = nullptr;
  uintptr_t next_ = 0;
  uintptr_t end_ = 0;
};

}  // namespace mg::cpu
