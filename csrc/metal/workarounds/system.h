// The system that a graph is compiled for, and which faults it has. Plain C++.
#pragma once

#include <cstdint>

namespace mg::metal {

enum class Fault : uint8_t {
#define MG_FAULT(name, ...) name,
#include "metal/workarounds/faults.def"
#undef MG_FAULT
};

// What is not known is 0, and counts as the worst case. So `System{}` has every fault.
struct System {
  int macos = 0;
  int gpu_family = 0;  // 7 for Apple7

  bool has(Fault fault) const;
};

}  // namespace mg::metal
