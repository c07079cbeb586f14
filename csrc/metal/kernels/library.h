// Compiling our kernels, trying them, and dispatching them. Call all of it under `guarded`.
#pragma once

#include <mutex>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "device/device.h"
#include "metal/kernels/kernel.h"
#include "metal/queue.h"

namespace mg::metal {

using Pipeline = id<MTLComputePipelineState>;

struct KernelDispatch {
  Pipeline pipeline;
  const NodeKernel* kernel;
  std::vector<TensorData> buffers;  // the result first
};

// They share one compute encoder, and take effect in order. The caller has called `will_use`.
void encode_kernels(Encoder& encoder, std::span<const KernelDispatch> dispatches);

// The kernels that this GPU has been asked for. It keeps them until the process ends. Safe from any thread.
class KernelLibrary {
 public:
  KernelLibrary(Device& owner, id<MTLDevice> device, Queue& queue)
      : owner_(owner), device_(device), queue_(queue) {}

  // The first call for a source compiles it and runs its sample. If either goes wrong there is one warning,
  // and the answer is nil from then on.
  Pipeline pipeline(const NodeKernel& kernel);

 private:
  Pipeline compile(const NodeKernel& kernel);
  void try_sample(Pipeline pipeline, const NodeKernel& kernel);

  Device& owner_;
  id<MTLDevice> device_;
  Queue& queue_;
  std::mutex mutex_;
  std::unordered_map<std::string, Held<Pipeline>> pipelines_;  // by name and source
};

}  // namespace mg::metal
