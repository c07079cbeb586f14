// Written by scripts/generate. Do not edit.
#if defined(__aarch64__) && !defined(MG_BASELINE_ONLY)
#define MG_ISA bf16
#define MG_VARIANT_bf16
#include "cpu/kernels/variant.h"
MG_BEGIN_VARIANT
#include "cpu/kernels/narrow/bfloat16.cpp"
MG_END_VARIANT
#endif
