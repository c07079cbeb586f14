// Written by scripts/generate. Do not edit.
#if defined(__aarch64__) && !defined(MG_BASELINE_ONLY)
#define MG_ISA i8mm
#define MG_VARIANT_i8mm
#include "cpu/kernels/variant.h"
MG_BEGIN_VARIANT
#include "cpu/kernels/narrow/bytes.cpp"
MG_END_VARIANT
#endif
