// Keeps weights in the GPU's reach between runs. Otherwise macOS lets go of them after about a second without
// work, and the next run waits while they are wired again.
#pragma once

#include <memory>
#include <mutex>

#include "memory/tensor_data.h"
#include "metal/apple.h"

namespace mg::metal {

// Safe from any thread. Only speed depends on it, so it does nothing where Metal gives no residency set.
class Residency {
 public:
  Residency(id<MTLDevice> device, id<MTLCommandQueue> queue);

  // The weight, resident from the next `commit` until the last copy of this pointer goes. Weights beyond a
  // share of the GPU's working set are left out. Call these two under `guarded`.
  std::shared_ptr<TensorData> hold(TensorData weight);
  void commit();

 private:
  void release(const TensorData& weight) noexcept;

  id<MTLResidencySet> set_;
  std::mutex mutex_;
  int64_t room_;
  bool has_additions_ = false;
};

}  // namespace mg::metal
