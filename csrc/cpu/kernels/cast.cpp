#include "cpu/element_loops.h"
#include "cpu/kernels/narrow/lanes.h"

namespace mg::cpu::MG_ISA {
namespace {

template <Vec (*Load)(const void*)>
void widen(void* out, const void* a, const void* /*b*/, const void* /*c*/, int64_t count) {
  auto* y = static_cast<float*>(out);
  const auto* x = static_cast<const uint16_t*>(a);
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) store(y + i, Load(x + i));
  if (i == count) return;
  uint16_t rest[kLanes] = {};
  std::memcpy(rest, x + i, (count - i) * sizeof(uint16_t));
  store_first(y + i, Load(rest), count - i);
}

template <void (*Store)(void*, Vec)>
void narrow(void* out, const void* a, const void* /*b*/, const void* /*c*/, int64_t count) {
  auto* y = static_cast<uint16_t*>(out);
  const auto* x = static_cast<const float*>(a);
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) Store(y + i, load(x + i));
  if (i == count) return;
  uint16_t rest[kLanes];
  Store(rest, load_first(x + i, count - i));
  std::memcpy(y + i, rest, (count - i) * sizeof(uint16_t));
}

// What `convert` does, several times faster: quantised models do this to every activation.
template <class To>
void saturate(void* out, const void* a, const void* /*b*/, const void* /*c*/, int64_t count) {
  constexpr int64_t kBlock = 256;
  for (int64_t start = 0; start < count; start += kBlock) {
    const int64_t length = count - start < kBlock ? count - start : kBlock;
    int32_t whole[kBlock];
    for (int64_t i = 0; i < length; i += kLanes) {
      const Vec x = load_up_to(static_cast<const float*>(a) + start + i, length - i);
      const Vec bounded =
          clamp(is_nan(x) ? Vec{} : x, std::numeric_limits<To>::min(), std::numeric_limits<To>::max());
      store(whole + i, __builtin_convertvector(bounded, IntVec));
    }
    To* y = static_cast<To*>(out) + start;
    MG_VECTORIZE
    for (int64_t i = 0; i < length; ++i) y[i] = static_cast<To>(whole[i]);
  }
}

MG_INLINE Vec round_to_even(Vec v) {
#if defined(__AVX2__) && !defined(__AVX512F__)
  return _mm256_round_ps(v, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
#else
  // From 2^23 on a float has no fraction, so the sum does the rounding.
  const Vec magnitude = abs(v);
  return magnitude < 0x1p23F ? copy_sign(magnitude + 0x1p23F - 0x1p23F, v) : v;
#endif
}

template <class To, bool Divides>
void quantize(void* out, const void* a, const void* b, const void* c, int64_t count) {
  const auto convert_from = [&](int64_t i, int64_t lanes) __attribute__((always_inline)) {
    Vec x = load_up_to(static_cast<const float*>(a) + i, lanes);
    if (Divides) x /= load_up_to(static_cast<const float*>(c) + i, lanes, 1);
    x = round_to_even(x) + load_up_to(static_cast<const float*>(b) + i, lanes);
    x = clamp(is_nan(x) ? Vec{} : x, std::numeric_limits<To>::min(), std::numeric_limits<To>::max());
    const LaneBytes codes = low_bytes(__builtin_convertvector(x, IntVec));
    std::memcpy(static_cast<To*>(out) + i, &codes, lanes);
  };
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) convert_from(i, kLanes);
  if (i < count) convert_from(i, count - i);
}

template <class From, bool Subtracts>
void dequantize(void* out, const void* a, const void* b, const void* c, int64_t count) {
  MG_VECTORIZE
  for (int64_t i = 0; i < count; ++i) {
    float x = static_cast<const From*>(a)[i];
    if (Subtracts) x -= static_cast<const float*>(c)[i];
    static_cast<float*>(out)[i] = x * static_cast<const float*>(b)[i];
  }
}

ElementFunction find_quantize(DType to, bool divides) {
  if (to == DType::Int8) return divides ? quantize<int8_t, true> : quantize<int8_t, false>;
  return divides ? quantize<uint8_t, true> : quantize<uint8_t, false>;
}

ElementFunction find_dequantize(DType from, bool subtracts) {
  if (from == DType::Int8) return subtracts ? dequantize<int8_t, true> : dequantize<int8_t, false>;
  return subtracts ? dequantize<uint8_t, true> : dequantize<uint8_t, false>;
}

template <class T>
inline constexpr bool kIsInteger = std::is_integral_v<T> && !std::is_same_v<T, bool>;

template <class From, class To>
ElementFunction conversion() {
  if constexpr (std::is_same_v<From, bool>) {
    // Not `x != 0`, which GCC turns into a branch when the result is a float.
    return each<uint8_t, To>([](uint8_t x) { return (x + 255) >> 8; });
  } else if constexpr (std::is_same_v<From, float> && kIsInteger<To> && sizeof(To) < 4) {
    return saturate<To>;
  } else {
    return each<From, To>([](From x) { return convert<To>(x); });
  }
}

// Drops the signs that cannot change the bits, which leaves fewer loops to compile.
template <class From, class To>
ElementFunction canonical_conversion() {
  if constexpr (kIsHalf<From> || kIsHalf<To>) {
    return nullptr;
  } else if constexpr (std::is_integral_v<From> && kIsInteger<To> && std::is_signed_v<To>) {
    return canonical_conversion<From, std::make_unsigned_t<To>>();
  } else if constexpr (kIsInteger<From> && std::is_integral_v<To> && sizeof(To) <= sizeof(From)) {
    return conversion<std::make_unsigned_t<From>, To>();
  } else {
    return conversion<From, To>();
  }
}

ElementFunction find(DType from, DType to) {
  if (from == DType::Float16) return widen<load_float16>;
  if (from == DType::BFloat16) return widen<load_bfloat16>;
  if (to == DType::Float16) return narrow<store_float16>;
  if (to == DType::BFloat16) return narrow<store_bfloat16>;
  return visit_dtype(from, [&]<class From>(From) {
    return visit_dtype(to, []<class To>(To) { return canonical_conversion<From, To>(); });
  });
}

}  // namespace

const CastKernels cast_kernels = {find, find_quantize, find_dequantize};

}  // namespace mg::cpu::MG_ISA
