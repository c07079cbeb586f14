// For a device that can share host memory, but on which sharing a few bytes costs more than copying them.
#pragma once

#include <cstdint>

#include "memory/tensor_data.h"

namespace mg {

class CopiesSmallFeeds {
 public:
  virtual ~CopiesSmallFeeds();

  // Whether the host should copy this dense view of its own memory at once, in place of `Device::alias`.
  virtual bool prefers_copy(const TensorData& feed) const = 0;
};

// These copies are the device's choice, so they are counted apart from `bytes_copied`.
void count_small_feed(int64_t bytes);
int64_t small_feed_bytes();

}  // namespace mg
