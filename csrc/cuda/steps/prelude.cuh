R"cuda(
// What every generated kernel starts from. It includes no header, which keeps NVRTC quick.
typedef signed char i8;
typedef short i16;
typedef int i32;
typedef long long i64;
typedef unsigned char ui8;
typedef unsigned short ui16;
typedef unsigned ui32;
typedef unsigned long long ui64;
typedef float f32;
typedef double f64;
struct i1 { ui8 bits; };
struct f16 { ui16 bits; };
struct bf16 { ui16 bits; };

template <class To, class From> To bits_as(From from) { To to; memcpy(&to, &from, sizeof(To)); return to; }

// A kernel may be started while the one before it runs. It calls this before it touches anything but constants.
inline void await_earlier_kernels() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}
// The next one starts once every block of this one has called this, or has ended.
inline void admit_next_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
#endif
}

// The compiler cannot see that an address from the table is not one of shared memory.
inline char* callers_memory(char* const* slot) {
  char* const address = *slot;
  __builtin_assume(__isGlobal(address));
  return address;
}

// Between how an element is stored and how it is computed with.
template <class T> T up(T x) { return x; }
inline bool up(i1 x) { return x.bits != 0; }
inline f32 up(f16 x) { f32 y; asm("cvt.f32.f16 %0, %1;" : "=f"(y) : "h"(x.bits)); return y; }
inline f32 up(bf16 x) { return __uint_as_float(ui32(x.bits) << 16); }
template <class T> struct Down { template <class C> static T from(C x) { return T(x); } };
template <> struct Down<i1> { template <class C> static i1 from(C x) { return {x != 0}; } };
template <> struct Down<f16> {
  static f16 from(f32 x) { f16 y; asm("cvt.rn.f16.f32 %0, %1;" : "=h"(y.bits) : "f"(x)); return y; }
};
template <> struct Down<bf16> {
  static bf16 from(f32 x) { bf16 y; asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(y.bits) : "f"(x)); return y; }
};
template <class T, class C> T down(C x) { return Down<T>::from(x); }
template <class T> constexpr bool kBrain = false;
template <> constexpr bool kBrain<bf16> = true;
template <class T> constexpr bool kHalf = kBrain<T>;
template <> constexpr bool kHalf<f16> = true;
template <class T> ui32 pack_pair(f32 low, f32 high) {
  ui32 pair;
  if constexpr (kBrain<T>) asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  else asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

#define EACH(v, count) _Pragma("unroll") for (int v = 0; v < count; ++v)
template <class T, int V> struct alignas(sizeof(T) * V < 16 ? sizeof(T) * V : 16) Pack { T items[V]; };
template <int kBytes> struct Words { typedef Pack<ui32, kBytes / 4> type; };
template <> struct Words<2> { typedef ui16 type; };
template <int V, class C, class T> void load(C (&to)[V], const T* from) {
  const Pack<T, V> pack = *(const Pack<T, V>*)from;
  EACH(v, V) to[v] = up(pack.items[v]);
}
template <int V, class C, class T> void load_or_zero(C (&to)[V], const T* from, bool exists) {
  typedef typename Words<sizeof(T) * V>::type Bits;
  Bits bits{};
  if (exists) bits = *(const Bits*)from;
  const Pack<T, V> pack = bits_as<Pack<T, V>>(bits);
  EACH(v, V) to[v] = up(pack.items[v]);
}
template <int V, class C, class T> void store(T* to, const C (&from)[V]) {
  if constexpr (kHalf<T> && V % 2 == 0) {
    Pack<ui32, V / 2> pairs;
    EACH(v, V / 2) pairs.items[v] = pack_pair<T>(from[2 * v], from[2 * v + 1]);
    *(Pack<ui32, V / 2>*)to = pairs;
  } else {
    Pack<T, V> pack;
    EACH(v, V) pack.items[v] = down<T>(from[v]);
    *(Pack<T, V>*)to = pack;
  }
}

// Integers compute in an unsigned type, so that overflow wraps.
template <class T> constexpr bool kFloat = T(0.5) != T(0);
template <class T> constexpr bool kSigned = T(-1) < T(0);
template <class T, bool = kFloat<T>, bool = sizeof(T) == 8> struct Wrapping { typedef T type; };
template <class T> struct Wrapping<T, false, false> { typedef ui32 type; };
template <class T> struct Wrapping<T, false, true> { typedef ui64 type; };
#define WRAP(x) (typename Wrapping<T>::type)(x)
#define UNARY(name, value) template <class T> auto op_##name(T x) { return value; }
#define BINARY(name, value) template <class T> auto op_##name(T x, T y) { return value; }

BINARY(add, T(WRAP(x) + WRAP(y)))
BINARY(subtract, T(WRAP(x) - WRAP(y)))
BINARY(multiply, T(WRAP(x) * WRAP(y)))
BINARY(minimum, T(x < y || x != x ? x : y))
BINARY(maximum, T(x > y || x != x ? x : y))
BINARY(atan2, atan2(x, y))
BINARY(and, T(x & y))
BINARY(or, T(x | y))
BINARY(xor, T(x ^ y))
BINARY(shift_left, T(ui64(y) < 8 * sizeof(T) ? WRAP(x) << y : 0))
BINARY(shift_right, T(ui64(y) < 8 * sizeof(T) ? x >> y : x < 0 ? -1 : 0))
BINARY(equal, x == y)
BINARY(not_equal, x != y)
BINARY(less, x < y)
BINARY(less_equal, x <= y)
UNARY(negative, T(-WRAP(x)))
UNARY(sign, T(x > 0 ? 1 : x < 0 ? -1 : x == 0 ? 0 : x))
UNARY(not, T(~x))
inline bool op_not(bool x) { return !x; }
UNARY(is_nan, x != x)
UNARY(signbit, bool(signbit(x)))
UNARY(sigmoid, T(1) / (T(1) + exp(-x)))
UNARY(gelu, T(0.5) * x * (T(1) + erf(x * T(0.70710678118654752))))
UNARY(gelu_tanh, T(0.5) * x * (T(1) + tanh(T(0.79788456080286536) * (x + T(0.044715) * x * x * x))))

// For results that are rounded to half precision, whose error is far above that of these forms.
inline f32 quick_exp2(f32 x) { f32 y; asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x)); return y; }
inline f32 half_sigmoid(f32 x) { return __fdividef(1, 1 + quick_exp2(x * -1.44269504f)); }
inline f32 half_maximum(f32 x, f32 y) { f32 z; asm("max.NaN.f32 %0, %1, %2;" : "=f"(z) : "f"(x), "f"(y)); return z; }
inline f32 half_minimum(f32 x, f32 y) { f32 z; asm("min.NaN.f32 %0, %1, %2;" : "=f"(z) : "f"(x), "f"(y)); return z; }
inline f32 half_gelu_tanh(f32 x) { return x * half_sigmoid(x * (1.59576912f + 0.0713548163f * x * x)); }
inline f32 half_gelu(f32 x) {
  // A fit of the logarithm of the normal distribution's tail, which is within 7e-5 of the tail out to 6.
  const f32 a = fabsf(x), high = ((-1.5092484e-6f * a + 5.5713606e-5f) * a - 8.8980424e-4f) * a + 8.3722246e-3f;
  const f32 tail = quick_exp2((((high * a - 0.053734614f) * a - 0.45864008f) * a - 1.1511969f) * a - 1);
  return x * (x < 0 ? tail : 1 - tail);
}

#define LIBM(name) UNARY(name, name(x))
LIBM(floor) LIBM(ceil) LIBM(rint) LIBM(sqrt) LIBM(exp) LIBM(log) LIBM(log2) LIBM(log10) LIBM(erf)
LIBM(sin) LIBM(cos) LIBM(tan) LIBM(asin) LIBM(acos) LIBM(atan)
LIBM(sinh) LIBM(cosh) LIBM(tanh) LIBM(asinh) LIBM(acosh) LIBM(atanh)
template <class T> T op_select(bool condition, T x, T y) { return condition ? x : y; }
template <class T> T op_abs(T x) {
  if constexpr (kFloat<T>) return fabs(x); else return x < 0 ? op_negative(x) : x;
}
template <class T> T op_divide(T x, T y) {
  if constexpr (kFloat<T>) return x / y; else return y == 0 ? 0 : kSigned<T> && y == T(-1) ? op_negative(x) : x / y;
}
template <class T> T op_modulo(T x, T y) {
  if constexpr (kFloat<T>) return fmod(x, y); else return y == 0 || (kSigned<T> && y == T(-1)) ? 0 : x % y;
}
template <class T> T op_power(T x, T y) {
  if constexpr (kFloat<T>) {
    return pow(x, y);
  } else {
    if (y < 0) return x == 1 ? 1 : x == T(-1) ? (y & 1 ? -1 : 1) : 0;
    T result = 1;
    for (; y; y >>= 1, x = op_multiply(x, x)) {
      if (y & 1) result = op_multiply(result, x);
    }
    return result;
  }
}

// The order of a stable sort in which NaN is largest.
template <class T> struct Ranked { T value; i64 index; };
template <bool kLargest, class T> bool comes_before(Ranked<T> a, Ranked<T> b) {
  const bool a_nan = a.value != a.value, b_nan = b.value != b.value;
  if (a_nan != b_nan) return a_nan == kLargest;
  if (a_nan || a.value == b.value) return a.index < b.index;
  return (a.value > b.value) == kLargest;
}
// The first NaN, else the first extreme. An index of -1 stands for nothing yet.
template <bool kLargest, class T> Ranked<T> better(Ranked<T> a, Ranked<T> b) {
  if (a.index < 0 || b.index < 0) return a.index < 0 ? b : a;
  if ((a.value != a.value) != (b.value != b.value)) return a.value != a.value ? a : b;
  return comes_before<kLargest>(a, b) ? a : b;
}

template <class T> T shuffle_xor(T value, int mask) {
  ui32 words[(sizeof(T) + 3) / 4] = {};
  memcpy(words, &value, sizeof(T));
  EACH(w, (sizeof(T) + 3) / 4) words[w] = __shfl_xor_sync(~0u, words[w], mask);
  memcpy(&value, words, sizeof(T));
  return value;
}
// Combines over a group that is a power of two within a warp, or a whole block, all of which get the result.
template <int kThreads, class T, class Combine> T across_group(T value, Combine combine) {
  EACH(step, 5) if (1 << step < kThreads) value = combine(value, shuffle_xor(value, 1 << step));
  if constexpr (kThreads > 32) {
    __shared__ T partial[kThreads / 32];
    __syncthreads();
    if (threadIdx.x % 32 == 0) partial[threadIdx.x / 32] = value;
    __syncthreads();
    value = partial[0];
    for (int warp = 1; warp < kThreads / 32; ++warp) value = combine(value, partial[warp]);
  }
  return value;
}

// Works on the aligned word around the element, so it serves every dtype.
template <class T, class Update> void update_atomically(T* element, Update update) {
  typedef typename Wrapping<ui64, false, sizeof(T) == 8>::type Word;
  Word* word = (Word*)((ui64)element / sizeof(Word) * sizeof(Word));
  const int shift = (ui64)element % sizeof(Word) * 8;
  const Word mask = ~Word(0) >> (8 * (sizeof(Word) - sizeof(T))) << shift;
  for (Word seen = *word, expected = ~seen; seen != expected;) {
    expected = seen;
    const T next = down<T>(update(up(bits_as<T>(Word(seen >> shift)))));
    Word next_bits = 0;
    memcpy(&next_bits, &next, sizeof(T));
    seen = atomicCAS(word, expected, (expected & ~mask) | next_bits << shift);
  }
}
)cuda"
