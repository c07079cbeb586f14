// Written by scripts/generate. Do not edit.
#define MG_ISA baseline
#define MG_VARIANT_baseline
#include "cpu/kernels/variant.h"
MG_BEGIN_VARIANT
#include "cpu/kernels/attention.cpp"
MG_END_VARIANT
