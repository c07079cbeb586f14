// Settles assumptions about MPSGraph on this machine.
#pragma once

#include <map>
#include <mutex>

#include "device/device.h"
#include "metal/queue.h"
#include "metal/workarounds/system.h"

namespace mg::metal {

// Safe from any thread.
class Probes {
 public:
  Probes(Device& owner, id<MTLDevice> device, Queue& queue) : owner_(owner), device_(device), queue_(queue) {}

  // The first call for an assumption runs its case, and compares the result with the evaluator's. Call this
  // under `guarded`.
  bool holds(Assumption assumption);

 private:
  bool passes(Assumption assumption);

  Device& owner_;
  id<MTLDevice> device_;
  Queue& queue_;
  std::mutex mutex_;
  std::map<Assumption, bool> answers_;
};

}  // namespace mg::metal
