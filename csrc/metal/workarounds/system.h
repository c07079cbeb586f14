// The system that a graph is compiled for, and which faults it has. Plain C++.
#pragma once

#include <cstdint>
#include <functional>

namespace mg::metal {

enum class Fault : uint8_t {
#define MG_FAULT(name, ...) name,
#include "metal/workarounds/faults.def"
#undef MG_FAULT
};

// What public evidence leaves open, and a small graph can settle without the risk of an abort.
enum class Assumption : uint8_t { SelectCopies, WideSortKeys, LeadingMask, LargeAngles, Rounding, Nibbles };

// What is not known is 0, and counts as the worst case. So `System{}` has every fault, and trusts no
// assumption.
struct System {
  int macos = 0;
  int gpu_family = 0;  // 7 for Apple7
  std::function<bool(Assumption)> probe = nullptr;

  bool has(Fault fault) const;
  // The first call for an assumption may run work on the GPU, so ask only when the answer matters.
  bool holds(Assumption assumption) const { return probe && probe(assumption); }
};

}  // namespace mg::metal
