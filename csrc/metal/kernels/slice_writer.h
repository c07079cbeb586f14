// Our one kernel, which writes a block into a tensor at offsets that only the GPU knows.
#pragma once

#include <memory>
#include <span>

#include "metal/queue.h"

namespace mg::metal {

// Call all of it under `guarded`.
class SliceWriter {
 public:
  struct Write {
    TensorData target;  // expressible
    TensorData update;  // dense
    TensorData starts;  // dense, one int64 for each axis
  };

  // Null when Metal cannot compile the kernel, as in a sandbox that denies its compiler.
  static std::unique_ptr<SliceWriter> make(id<MTLDevice> device);
  explicit SliceWriter(id<MTLComputePipelineState> pipeline) : pipeline_(pipeline) {}

  // The writes take effect in order.
  void encode(Encoder& encoder, std::span<const Write> writes) const;

 private:
  Held<id<MTLComputePipelineState>> pipeline_;
};

}  // namespace mg::metal
