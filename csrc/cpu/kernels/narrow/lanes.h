// Moving a vector's worth of narrow elements, or the first `count` of them, to and from 32-bit lanes.
#pragma once

#include "base/dtype.h"
#include "cpu/kernels/simd_math.h"

namespace mg::cpu::MG_ISA {

using LaneBytes = uint8_t __attribute__((vector_size(kLanes)));
using ByteLanes = uint8_t __attribute__((vector_size(sizeof(Vec))));

MG_INLINE int64_t size_of(DType dtype) {
  if (dtype == DType::Int8 || dtype == DType::UInt8) return 1;
  return dtype == DType::BFloat16 || dtype == DType::Float16 ? 2 : 4;
}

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

// Stores the first `count` bytes, which are usually `Usual`.
template <int Usual>
MG_INLINE void store_bytes(void* to, ByteLanes bytes, int64_t count) {
#if defined(__AVX512F__)
  _mm512_mask_storeu_epi8(to, ~uint64_t{0} >> (64 - count), bit_cast<__m512i>(bytes));
#else
  const ByteLanes copy = bytes;
  count == Usual ? std::memcpy(to, &bytes, Usual) : std::memcpy(to, &copy, count);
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

// Rounds four vectors, adds the zero point and clamps to [0, 255]. No lane may be above int32's range.
MG_INLINE ByteLanes saturated_bytes(const Lockstep& x, int16_t zero_point) {
#if defined(__AVX512F__)
  const auto pair = [&](int way) __attribute__((always_inline)) {
    const __m512i words = _mm512_packs_epi32(_mm512_maskz_cvtps_epi32(0xFFFF, x.way[way]),
                                             _mm512_maskz_cvtps_epi32(0xFFFF, x.way[way + 1]));
    return _mm512_adds_epi16(words, _mm512_set1_epi16(zero_point));
  };
  // Packing works within each 16 bytes.
  const auto mixed = bit_cast<IntVec>(_mm512_packus_epi16(pair(0), pair(2)));
  return bit_cast<ByteLanes>(
      __builtin_shufflevector(mixed, mixed, 0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15));
#elif defined(__AVX2__)
  const auto pair = [&](int way) __attribute__((always_inline)) {
    const __m256i words =
        _mm256_packs_epi32(_mm256_cvtps_epi32(x.way[way]), _mm256_cvtps_epi32(x.way[way + 1]));
    return _mm256_adds_epi16(words, _mm256_set1_epi16(zero_point));
  };
  const auto mixed = bit_cast<IntVec>(_mm256_packus_epi16(pair(0), pair(2)));
  return bit_cast<ByteLanes>(__builtin_shufflevector(mixed, mixed, 0, 4, 1, 5, 2, 6, 3, 7));
#elif defined(__aarch64__)
  const auto pair = [&](int way) {
    const int16x8_t words =
        vcombine_s16(vqmovn_s32(vcvtnq_s32_f32(x.way[way])), vqmovn_s32(vcvtnq_s32_f32(x.way[way + 1])));
    return vqmovun_s16(vqaddq_s16(words, vdupq_n_s16(zero_point)));
  };
  return vcombine_u8(pair(0), pair(2));
#else
  const auto pair = [&](int way) {
    const __m128i words = _mm_packs_epi32(_mm_cvtps_epi32(x.way[way]), _mm_cvtps_epi32(x.way[way + 1]));
    return _mm_adds_epi16(words, _mm_set1_epi16(zero_point));
  };
  return bit_cast<ByteLanes>(_mm_packus_epi16(pair(0), pair(2)));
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

template <DType Half>
MG_INLINE ShortVec to_halves(Vec v) {
  if constexpr (Half == DType::BFloat16) return to_bfloat16(v);
  ShortVec halves;
  store_float16(&halves, v);
  return halves;
}

MG_INLINE Vec widen_halves(DType dtype, ShortVec halves) {
  return dtype == DType::BFloat16 ? load_bfloat16(&halves) : load_float16(&halves);
}

}  // namespace mg::cpu::MG_ISA
