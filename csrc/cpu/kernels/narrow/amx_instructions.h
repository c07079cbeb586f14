// AMX's eight tile registers, each up to 16 rows of 64 bytes. The tests put a plain model in this file's
// place. It is assembly because the intrinsics of GCC do not say that they touch memory.
#pragma once

#include "cpu/kernels/simd.h"

namespace mg::cpu::MG_ISA::tiles {

MG_INLINE void configure(const void* shapes) { asm volatile("ldtilecfg (%0)" : : "r"(shapes) : "memory"); }
MG_INLINE void release() { asm volatile("tilerelease"); }

template <int Tile>
MG_INLINE void zero() {
  asm volatile("tilezero %%tmm%c0" : : "i"(Tile));
}

template <int Tile>
MG_INLINE void load(const void* from, int64_t stride) {
  asm volatile("tileloadd (%0,%1,1), %%tmm%c2" : : "r"(from), "r"(stride), "i"(Tile) : "memory");
}

// For data that should not push other data out of the first-level cache.
template <int Tile>
MG_INLINE void stream(const void* from, int64_t stride) {
  asm volatile("tileloaddt1 (%0,%1,1), %%tmm%c2" : : "r"(from), "r"(stride), "i"(Tile) : "memory");
}

template <int Tile>
MG_INLINE void store(void* to, int64_t stride) {
  asm volatile("tilestored %%tmm%c2, (%0,%1,1)" : : "r"(to), "r"(stride), "i"(Tile) : "memory");
}

// C += A times B, where A holds `Left`, and B holds bfloat16 or int8.
template <DType Left, int C, int A, int B>
MG_INLINE void multiply() {
  if constexpr (Left == DType::BFloat16) {
    asm volatile("tdpbf16ps %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(C), "i"(A), "i"(B));
  } else if constexpr (Left == DType::Int8) {
    asm volatile("tdpbssd %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(C), "i"(A), "i"(B));
  } else {
    asm volatile("tdpbusd %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(C), "i"(A), "i"(B));
  }
}

}  // namespace mg::cpu::MG_ISA::tiles
