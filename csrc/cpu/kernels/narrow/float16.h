#pragma once

#include "cpu/kernels/narrow/words.h"

namespace mg::cpu {

// Empty, with no `name`, unless the processor has the instructions.
MG_DECLARE_KERNELS(NarrowKernels, float16_kernels, fp16fml)

}  // namespace mg::cpu
