// The passes of Stockham's fast Fourier transform, on several signals at once.
#pragma once

#include <cstdint>

#include "cpu/isa.h"

namespace mg::cpu {

inline constexpr int64_t kLargestRadix = 127;

// Each is [terms][signals].
struct ComplexPlanes {
  float* real;
  float* imaginary;
};

// The cosine and the negated sine of each of `length` equal steps around the circle, in pairs.
struct UnitCircle {
  const float* points;
  int64_t length;
};

struct FourierKernels {
  // Splits `width` interleaved transforms of `radix * rest` terms into `radix * width` of `rest` terms. The
  // radix is 4 or a prime.
  void (*pass)(ComplexPlanes from, ComplexPlanes to, int64_t radix, int64_t rest, int64_t width,
               UnitCircle circle);
  // Takes the transforms of real signals whose even and odd samples were given as real and imaginary parts,
  // and writes the signals' own first terms as [outputs][2][signals].
  void (*unpack_real)(ComplexPlanes from, float* to, int64_t outputs, int64_t signals, UnitCircle circle,
                      bool inverse);
};

MG_DECLARE_KERNELS(FourierKernels, fourier_kernels)

}  // namespace mg::cpu
