#pragma once

#include <cstdint>

#include "cpu/isa.h"

namespace mg::cpu {

struct SearchKernels {
  // For each of many short dense rows, the place of its first NaN, or else of its first largest or smallest.
  void (*first_best)(const float* rows, int64_t count, int64_t length, bool largest, int64_t* places);
};

MG_DECLARE_KERNELS(SearchKernels, search_kernels)

}  // namespace mg::cpu
