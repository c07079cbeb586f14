// Compiles a kernel file as one variant (see cpu/isa.h). The instruction set comes from a pragma, since a
// Swift package can't give one file flags of its own. kernels.cmake writes this for each file and variant:
//
//   #define MG_ISA avx2
//   #define MG_VARIANT_avx2
//   #include "cpu/kernels/variant.h"
//   MG_BEGIN_VARIANT
//   #include "cpu/kernels/norm.cpp"
//   MG_END_VARIANT
#pragma once

// These go before the pragma, and before the macros below, which would mislead them.
#if defined(__x86_64__) && !defined(MG_VARIANT_baseline)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#include "cpu/isa.h"

// MG_PLAIN_ISA names the variant of the same width that every family has.
#if defined(MG_VARIANT_avx2)
#define MG_TARGET "avx2,fma,f16c,prfchw"
#define MG_PLAIN_ISA avx2
#elif defined(MG_VARIANT_avx_vnni)
#define MG_TARGET "avx2,fma,f16c,prfchw,avxvnni"
#define MG_PLAIN_ISA avx2
#elif defined(MG_VARIANT_avx512) || defined(MG_VARIANT_avx512_bf16)
#define MG_TARGET "avx2,fma,f16c,prfchw,avx512f,avx512bw,avx512dq,avx512vl"
#define MG_PLAIN_ISA avx512
#elif defined(MG_VARIANT_avx512_vnni) || defined(MG_VARIANT_amx)
#define MG_TARGET "avx2,fma,f16c,prfchw,avx512f,avx512bw,avx512dq,avx512vl,avx512vnni"
#define MG_PLAIN_ISA avx512
#else
#define MG_PLAIN_ISA baseline
#endif

#define MG_TEXT(name) MG_TEXT_OF(name)
#define MG_TEXT_OF(name) #name
#define MG_VARIANT_NAME MG_TEXT(MG_ISA)

// Arm's variants are named as the compilers name their extensions.
#if (defined(MG_VARIANT_dotprod) && !defined(__ARM_FEATURE_DOTPROD)) ||  \
    (defined(MG_VARIANT_i8mm) && !defined(__ARM_FEATURE_MATMUL_INT8)) || \
    (defined(MG_VARIANT_fp16fml) && !defined(__ARM_FEATURE_FP16_FML)) || \
    (defined(MG_VARIANT_bf16) && !defined(__ARM_FEATURE_BF16_VECTOR_ARITHMETIC))
#if defined(__clang__)
#define MG_TARGET MG_VARIANT_NAME
#else
#define MG_TARGET "arch=armv8.2-a+" MG_VARIANT_NAME
#endif
#endif

// Kernels test the compiler's usual macros, which a flag defines but a pragma in C++ does not.
#if defined(MG_TARGET) && defined(__x86_64__)
#define __AVX2__ 1
#define __FMA__ 1
#endif
#if defined(MG_VARIANT_avx512) || defined(MG_VARIANT_avx512_vnni) || defined(MG_VARIANT_avx512_bf16) || \
    defined(MG_VARIANT_amx)
#define __AVX512F__ 1
#endif

#define MG_PRAGMA(...) MG_PRAGMA_TEXT(__VA_ARGS__)
#define MG_PRAGMA_TEXT(...) _Pragma(#__VA_ARGS__)

#if !defined(MG_TARGET)
#define MG_BEGIN_VARIANT
#define MG_END_VARIANT
#elif defined(__clang__)
#define MG_BEGIN_VARIANT \
  MG_PRAGMA(clang attribute push(__attribute__((target(MG_TARGET))), apply_to = function))
#define MG_END_VARIANT MG_PRAGMA(clang attribute pop)
#else
// The target stays in force, since GCC instantiates templates at the end of the file. It does not reach the
// function that a lambda converts to, about which GCC warns even if it is unused. So a lambda that takes or
// returns a vector must never become a function pointer.
#define MG_BEGIN_VARIANT MG_PRAGMA(GCC target(MG_TARGET)) MG_PRAGMA(GCC diagnostic ignored "-Wpsabi")
#define MG_END_VARIANT
#endif
