// Written by scripts/generate. Do not edit.
#if defined(__aarch64__) && !defined(MG_BASELINE_ONLY)
#define MG_ISA dotprod
#define MG_VARIANT_dotprod
#include "cpu/kernels/variant.h"
MG_BEGIN_VARIANT
#include "cpu/kernels/rounded_gemm.cpp"
MG_END_VARIANT
#endif
