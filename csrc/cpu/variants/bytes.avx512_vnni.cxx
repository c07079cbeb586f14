// Written by scripts/generate. Do not edit.
#if defined(__x86_64__) && !defined(MG_BASELINE_ONLY)
#define MG_ISA avx512_vnni
#define MG_VARIANT_avx512_vnni
#include "cpu/kernels/variant.h"
MG_BEGIN_VARIANT
#include "cpu/kernels/narrow/bytes.cpp"
MG_END_VARIANT
#endif
