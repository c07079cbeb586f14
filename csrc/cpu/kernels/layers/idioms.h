// Common runs of elementwise ops that a chain takes as one, which spares it their bools.
#pragma once

#include "cpu/element_functions.h"

namespace mg::cpu {

struct IdiomKernels {
  // Of float32: a < 0 ? a * b : a.
  ElementFunction leaky_relu;
  // Of int64: a, plus b if it is negative, clamped to [0, c].
  ElementFunction guard_index;
};

MG_DECLARE_KERNELS(IdiomKernels, idiom_kernels)

}  // namespace mg::cpu
