#pragma once

#include "cpu/kernels/narrow/words.h"

namespace mg::cpu {

MG_DECLARE_KERNELS(NarrowKernels, bytes_kernels, avx_vnni, avx512_vnni, amx, dotprod, i8mm)

}  // namespace mg::cpu
