// Runs a kernel's threads as fibres that take turns on the calling thread. Plain C++, so that the programs
// which run kernels under a sanitizer can use it too.
#pragma once

#include <cstddef>

namespace standin {

inline constexpr unsigned kLanes = 32;
inline constexpr unsigned kMostThreads = 1024;

// One thread of a kernel.
using RunThread = void (*)(char* const* buffers, void* shared, unsigned group, unsigned member,
                           unsigned members);

struct Grid {
  RunThread run_thread;
  char* const* buffers;
  unsigned groups;
  unsigned members;  // whole SIMD groups
  size_t shared_bytes;
  // Plays a faulty compiler, which leaves out the first threadgroup.
  bool skips_first = false;
  void (*before_group)() = nullptr;
};

// Threads have no order, so the last goes first, and a SIMD group runs as far ahead of the others as barriers
// let it. Threadgroup memory starts as NaN. Returns the rule that the kernel broke, or null.
const char* run_grid(const Grid& grid);

// For a running thread. `metal_stdlib` names the operations.
void wait_at_barrier();
unsigned meet_simd_group(unsigned operation, unsigned bits, unsigned lane_mask);

}  // namespace standin
