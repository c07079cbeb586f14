#pragma once

#include <cstdint>

namespace mg {

struct Stats {
  int64_t bytes_copied;     // since the process started
  int64_t bytes_allocated;  // live
  int64_t compilations;     // since the process started
};

Stats stats();

// Every copy, repack or conversion of a caller's tensor bytes is counted; work inside a program is not.
void count_copy(int64_t bytes);
// Negative when memory is freed.
void count_allocation(int64_t bytes);
// One call of a GPU's compiler: MPSGraph's, Metal's or NVRTC.
void count_compilation();

}  // namespace mg
