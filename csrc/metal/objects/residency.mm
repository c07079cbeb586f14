#include "metal/objects/residency.h"

#include <utility>

#include "metal/objects/buffers.h"

namespace mg::metal {

// Resident memory cannot be paged out, so a quarter is left for activations and for other programs.
Residency::Residency(id<MTLDevice> device, id<MTLCommandQueue> queue)
    : set_([device newResidencySetWithDescriptor:[MTLResidencySetDescriptor new] error:nil]),
      room_(set_ ? static_cast<int64_t>(device.recommendedMaxWorkingSetSize / 4 * 3) : 0) {
  if (set_) [queue addResidencySet:set_];
}

std::shared_ptr<TensorData> Residency::hold(TensorData weight) {
  auto held = std::make_unique<TensorData>(std::move(weight));
  {
    const std::lock_guard lock(mutex_);
    if (held->nbytes() > room_) return held;
    [set_ addAllocation:buffer_of(*held).object()];
    room_ -= held->nbytes();
    has_additions_ = true;
  }
  return {held.release(), [this](TensorData* ended) {
            const std::unique_ptr<TensorData> owned(ended);
            release(*owned);
          }};
}

void Residency::commit() {
  const std::lock_guard lock(mutex_);
  if (!std::exchange(has_additions_, false)) return;
  [set_ commit];
  [set_ requestResidency];
}

// The set retains its buffers, and the memory under this one is about to go.
void Residency::release(const TensorData& weight) noexcept {
  try {
    guarded([&] {
      const std::lock_guard lock(mutex_);
      room_ += weight.nbytes();
      [set_ removeAllocation:buffer_of(weight).object()];
      [set_ commit];
    });
  } catch (...) {  // NOLINT(bugprone-empty-catch): a forked child, which must leave Metal alone
  }
}

}  // namespace mg::metal
