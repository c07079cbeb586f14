#pragma once

#include "cpu/kernels/narrow/words.h"

namespace mg::cpu {

MG_DECLARE_KERNELS(NarrowKernels, bfloat16_kernels, avx512_bf16, amx, bf16)

}  // namespace mg::cpu
