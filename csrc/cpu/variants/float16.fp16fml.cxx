// Written by scripts/generate. Do not edit.
#if defined(__aarch64__) && !defined(MG_BASELINE_ONLY)
#define MG_ISA fp16fml
#define MG_VARIANT_fp16fml
#include "cpu/kernels/variant.h"
MG_BEGIN_VARIANT
#include "cpu/kernels/narrow/float16.cpp"
MG_END_VARIANT
#endif
