// Written by scripts/generate. Do not edit.
#if defined(__x86_64__) && !defined(MG_BASELINE_ONLY)
#define MG_ISA avx2
#define MG_VARIANT_avx2
#include "cpu/kernels/variant.h"
MG_BEGIN_VARIANT
#include "cpu/kernels/direct_conv.cpp"
MG_END_VARIANT
#endif
