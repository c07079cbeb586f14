#include "cpu/kernels/layers/fourier.h"

#include "cpu/kernels/simd.h"

namespace mg::cpu::MG_ISA {
namespace {

// V is `Vec`, or `float` for the end of a row.
template <class V>
struct Phasor {
  V real;
  V imaginary;

  static MG_INLINE Phasor at(ComplexPlanes planes, int64_t index) {
    return {load<V>(planes.real + index), load<V>(planes.imaginary + index)};
  }
  MG_INLINE void put(ComplexPlanes planes, int64_t index) const {
    store(planes.real + index, real);
    store(planes.imaginary + index, imaginary);
  }
  MG_INLINE Phasor operator+(Phasor other) const { return {real + other.real, imaginary + other.imaginary}; }
  MG_INLINE Phasor operator-(Phasor other) const { return {real - other.real, imaginary - other.imaginary}; }
  MG_INLINE Phasor operator*(float factor) const { return {real * factor, imaginary * factor}; }
  MG_INLINE Phasor conjugate() const { return {real, -imaginary}; }
  MG_INLINE Phasor clockwise() const { return {imaginary, -real}; }
  MG_INLINE Phasor turned(const float* point) const {
    return {real * point[0] - imaginary * point[1], real * point[1] + imaginary * point[0]};
  }
};

template <class Body>
MG_INLINE void along_row(int64_t width, const Body& body) {
  int64_t i = 0;
  for (; i + kLanes <= width; i += kLanes) body(Vec{}, i);
  for (; i < width; ++i) body(0.0F, i);
}

// A transform of an odd number of terms. Terms j and radix - j share their cosines, and so do the results.
template <class V, int MostPairs, class Read, class Write>
MG_INLINE void odd_butterfly(int64_t radix, const float* roots, int64_t root_stride, const Read& read,
                             const Write& write) {
  Phasor<V> sums[MostPairs];
  Phasor<V> differences[MostPairs];
  const Phasor<V> first = read(0);
  Phasor<V> total = first;
  _Pragma("GCC unroll 2") for (int64_t j = 0; j < radix / 2; ++j) {
    sums[j] = read(j + 1) + read(radix - 1 - j);
    differences[j] = read(j + 1) - read(radix - 1 - j);
    total = total + sums[j];
  }
  write(0, total);
  _Pragma("GCC unroll 2") for (int64_t k = 1; k <= radix / 2; ++k) {
    Phasor<V> even = first;
    Phasor<V> odd{};
    int64_t step = 0;
    _Pragma("GCC unroll 2") for (int64_t j = 0; j < radix / 2; ++j) {
      step += step + k < radix ? k : k - radix;
      even = even + sums[j] * roots[step * root_stride];
      odd = odd + differences[j] * roots[step * root_stride + 1];
    }
    write(k, even - odd.clockwise());
    write(radix - k, even + odd.clockwise());
  }
}

// A `Radix` of 0 stands for any odd one.
template <int Radix>
[[gnu::flatten]] void pass_of(ComplexPlanes from, ComplexPlanes to, int64_t radix, int64_t rest,
                              int64_t width, UnitCircle circle) {
  if (Radix != 0) radix = Radix;
  const int64_t turn = 2 * (circle.length / (radix * rest));
  for (int64_t p = 0; p < rest; ++p) {
    along_row(width, [&]<class V>(V, int64_t i) {
      const auto read = [&](int64_t j) { return Phasor<V>::at(from, (p + j * rest) * width + i); };
      const auto write = [&](int64_t k, Phasor<V> value) {
        (k == 0 ? value : value.turned(circle.points + p * k * turn)).put(to, (p * radix + k) * width + i);
      };
      if constexpr (Radix == 2) {
        const Phasor<V> a = read(0);
        const Phasor<V> b = read(1);
        write(0, a + b);
        write(1, a - b);
      } else if constexpr (Radix == 4) {
        const Phasor<V> even_sum = read(0) + read(2);
        const Phasor<V> even_difference = read(0) - read(2);
        const Phasor<V> odd_sum = read(1) + read(3);
        const Phasor<V> odd_difference = (read(1) - read(3)).clockwise();
        write(0, even_sum + odd_sum);
        write(1, even_difference + odd_difference);
        write(2, even_sum - odd_sum);
        write(3, even_difference - odd_difference);
      } else {
        odd_butterfly<V, (Radix == 0 ? kLargestRadix : Radix) / 2>(radix, circle.points, rest * turn, read,
                                                                   write);
      }
    });
  }
}

void pass(ComplexPlanes from, ComplexPlanes to, int64_t radix, int64_t rest, int64_t width,
          UnitCircle circle) {
  const auto function = radix == 2   ? pass_of<2>
                        : radix == 3 ? pass_of<3>
                        : radix == 4 ? pass_of<4>
                        : radix == 5 ? pass_of<5>
                                     : pass_of<0>;
  function(from, to, radix, rest, width, circle);
}

[[gnu::flatten]] void unpack_real(ComplexPlanes from, float* to, int64_t outputs, int64_t signals,
                                  UnitCircle circle, bool inverse) {
  const int64_t half = circle.length / 2;
  for (int64_t k = 0; k < outputs; ++k) {
    const int64_t term = k < half ? k : k - half;
    along_row(signals, [&]<class V>(V, int64_t i) {
      const auto here = Phasor<V>::at(from, term * signals + i) * 0.5F;
      const auto mirror = Phasor<V>::at(from, (term == 0 ? 0 : half - term) * signals + i).conjugate() * 0.5F;
      Phasor<V> value = here + mirror + (here - mirror).clockwise().turned(circle.points + 2 * k);
      if (inverse) value = value.conjugate();
      // The first and the middle term are real, and a zero of the wrong sign would turn a phase of pi into
      // -pi.
      if (term == 0) value.imaginary = V{};
      value.put({to, to + signals}, 2 * k * signals + i);
    });
  }
}

}  // namespace

const FourierKernels fourier_kernels = {pass, unpack_real};

}  // namespace mg::cpu::MG_ISA
