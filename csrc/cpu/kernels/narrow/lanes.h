// Moving a vector's worth of narrow elements, or the first `count` of them, to and from 32-bit lanes.
#pragma once

#include "cpu/kernels/simd.h"

namespace mg::cpu::MG_ISA {

using LaneBytes = uint8_t __attribute__((vector_size(kLanes)));

// V has kLanes elements.
template <class V>
MG_INLINE V load_lanes(const void* from, int64_t count) {
  if (__builtin_expect(count == kLanes, true)) return load<V>(from);
#if defined(__AVX512F__)
  const auto mask = static_cast<__mmask16>((1U << count) - 1);
  if constexpr (sizeof(V) == 16) return bit_cast<V>(_mm_maskz_loadu_epi8(mask, from));
  if constexpr (sizeof(V) == 32) return bit_cast<V>(_mm256_maskz_loadu_epi16(mask, from));
  if constexpr (sizeof(V) == 64) return bit_cast<V>(_mm512_maskz_loadu_epi32(mask, from));
#else
  V some{};
  std::memcpy(&some, from, count * (sizeof(V) / kLanes));
  return some;
#endif
}

template <class V>
MG_INLINE void store_lanes(void* to, V v, int64_t count) {
  if (__builtin_expect(count == kLanes, true)) return store(to, v);
#if defined(__AVX512F__)
  const auto mask = static_cast<__mmask16>((1U << count) - 1);
  if constexpr (sizeof(V) == 16) _mm_mask_storeu_epi8(to, mask, bit_cast<__m128i>(v));
  if constexpr (sizeof(V) == 32) _mm256_mask_storeu_epi16(to, mask, bit_cast<__m256i>(v));
  if constexpr (sizeof(V) == 64) _mm512_mask_storeu_epi32(to, mask, bit_cast<__m512i>(v));
#else
  const V copy = v;
  std::memcpy(to, &copy, count * (sizeof(V) / kLanes));
#endif
}

template <bool Signed>
MG_INLINE IntVec widen_bytes(LaneBytes bytes) {
#if defined(__AVX512F__)
  const auto v = bit_cast<__m128i>(bytes);
  return bit_cast<IntVec>(Signed ? _mm512_maskz_cvtepi8_epi32(0xFFFF, v)
                                 : _mm512_maskz_cvtepu8_epi32(0xFFFF, v));
#elif defined(__AVX2__)
  const __m128i v = _mm_cvtsi64_si128(bit_cast<int64_t>(bytes));
  return bit_cast<IntVec>(Signed ? _mm256_cvtepi8_epi32(v) : _mm256_cvtepu8_epi32(v));
#elif defined(__aarch64__)
  const uint32x2_t v = vdup_n_u32(bit_cast<uint32_t>(bytes));
  if (Signed) return vmovl_s16(vget_low_s16(vmovl_s8(bit_cast<int8x8_t>(v))));
  return bit_cast<IntVec>(vmovl_u16(vget_low_u16(vmovl_u8(bit_cast<uint8x8_t>(v)))));
#else
  const IntVec wide = __builtin_convertvector(bytes, IntVec);
  return Signed ? (wide ^ 128) - 128 : wide;
#endif
}

MG_INLINE LaneBytes low_bytes(IntVec v) {
#if defined(__AVX512F__)
  return bit_cast<LaneBytes>(_mm512_maskz_cvtepi32_epi8(0xFFFF, bit_cast<__m512i>(v)));
#elif defined(__AVX2__)
  const __m256i halves = _mm256_shuffle_epi8(bit_cast<__m256i>(v), _mm256_set1_epi32(0x0C080400));
  const __m128i joined =
      _mm_unpacklo_epi32(_mm256_castsi256_si128(halves), _mm256_extracti128_si256(halves, 1));
  return bit_cast<LaneBytes>(_mm_cvtsi128_si64(joined));
#else
  return __builtin_convertvector(v, LaneBytes);
#endif
}

// AVX-512's instruction, like its products, takes a subnormal as zero.
MG_INLINE ShortVec to_bfloat16(Vec v) {
  ShortVec halves;
#if defined(MG_VARIANT_avx512_bf16) || defined(MG_VARIANT_amx)
  asm("vcvtneps2bf16 %1, %0" : "=v"(halves) : "v"(v));
#else
  store_bfloat16(&halves, v);
#endif
  return halves;
}

}  // namespace mg::cpu::MG_ISA
