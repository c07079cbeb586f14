// What `metal_stdlib` gives our kernels, for NVRTC. It is included inside a namespace, and hides CUDA's names.
namespace metal {}
#define INFINITY __int_as_float(0x7f800000)

typedef signed char int8_t;
typedef unsigned char uchar;
typedef unsigned short ushort;
typedef unsigned uint;
typedef unsigned long ulong;

struct half {
  ushort bits;
  half() = default;
  explicit half(float x) { asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x)); }
  explicit operator float() const {
    float x;
    asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
    return x;
  }
};

template <class T> struct Four {
  T items[4];
  T& operator[](uint i) { return items[i]; }
  const T& operator[](uint i) const { return items[i]; }
};
typedef Four<float> float4, packed_float4;
typedef Four<half> half4, packed_half4;
typedef Four<uint> uint4, packed_uint4;
typedef Four<ushort> ushort4, packed_ushort4;

template <class To, class From> To as_type(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof(To));
  return to;
}

namespace precise {
using ::acos, ::acosh, ::asin, ::asinh, ::atan, ::atan2, ::atanh, ::cos, ::cosh, ::exp, ::fmod, ::log, ::log10;
using ::log2, ::pow, ::sin, ::sinh, ::sqrt, ::tan, ::tanh;
}  // namespace precise

enum class mem_flags { mem_threadgroup };
inline void threadgroup_barrier(mem_flags) { __syncthreads(); }

template <class T> T simd_shuffle_xor(T x, ushort mask) { return __shfl_xor_sync(~0u, x, mask); }
inline float simd_sum(float x) {
  for (ushort mask = 1; mask < 32; mask *= 2) x += simd_shuffle_xor(x, mask);
  return x;
}
inline float simd_max(float x) {
  for (ushort mask = 1; mask < 32; mask *= 2) x = fmaxf(x, simd_shuffle_xor(x, mask));
  return x;
}
