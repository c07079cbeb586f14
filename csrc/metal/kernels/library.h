// Compiling our kernels, trying them, and dispatching them. Call all of it under `guarded`.
#pragma once

#include <mutex>
#include <span>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "device/device.h"
#include "metal/kernels/kernel.h"
#include "metal/queue.h"

namespace mg::metal {

using Pipeline = id<MTLComputePipelineState>;

struct KernelDispatch {
  Pipeline pipeline;
  const KernelLaunch* launch;
  std::vector<TensorData> buffers;
};

// They share one compute encoder, and take effect in order. The caller has called `will_use`.
void encode_kernels(Encoder& encoder, std::span<const KernelDispatch> dispatches);

// The kernels that this GPU has been asked for. It keeps them until the process ends. Safe from any thread.
class KernelLibrary {
 public:
  KernelLibrary(Device& owner, id<MTLDevice> device, Queue& queue)
      : owner_(owner), device_(device), queue_(queue) {}

  // The first call for a source compiles it and runs its sample. If either goes wrong the answer is nil
  // from then on, and there is one warning for all the kernels of that name.
  Pipeline pipeline(const MetalKernel& kernel);

 private:
  Pipeline compile(const MetalKernel& kernel);
  void try_sample(Pipeline pipeline, const MetalKernel& kernel);

  Device& owner_;
  id<MTLDevice> device_;
  Queue& queue_;
  std::mutex mutex_;
  std::unordered_map<std::string, Held<Pipeline>> pipelines_;  // by source
  std::unordered_set<std::string> warned_of_;
};

}  // namespace mg::metal
