#include "cpu/kernels/simd_math.h"
#include "cpu/norm_kernels.h"

namespace mg::cpu::MG_ISA {
namespace {

// Calls body(i, remaining) for each vector of a row. All but the last call see a constant `remaining`.
template <class Body>
MG_INLINE void sweep(int64_t count, Body body) {
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) body(i, int64_t{kLanes});
  if (i < count) body(i, count - i);
}

// Combines term(i, remaining) over a row, as a tree so that the terms do not wait for each other.
template <class Combine, class Term>
MG_INLINE float fold(int64_t count, float identity, Combine combine, Term term) {
  Vec total = splat(identity);
  int64_t i = 0;
  for (; i + 4 * kLanes <= count; i += 4 * kLanes) {
    const Vec low = combine(term(i, kLanes), term(i + kLanes, kLanes));
    total = combine(total, combine(low, combine(term(i + 2 * kLanes, kLanes), term(i + 3 * kLanes, kLanes))));
  }
  for (; i < count; i += kLanes) total = combine(total, term(i, count - i));
  return reduce(total, combine);
}

template <class Term>
MG_INLINE float sum(int64_t count, Term term) {
  return fold(count, 0, [](Vec a, Vec b) { return a + b; }, term);
}

// In float64 the squares of floats neither overflow nor vanish, and the mean of a flat row is exact.
[[gnu::noinline]] void norm_in_float64(const NormArgs& args, const float* x, float* y) {
  const int64_t n = args.columns;
  double mean = 0;
  for (int64_t i = 0; args.bias && i < n; ++i) mean += x[i];
  mean /= static_cast<double>(n);
  double squares = 0;
  for (int64_t i = 0; i < n; ++i) squares += (x[i] - mean) * (x[i] - mean);
  const double factor = 1 / __builtin_sqrt(squares / static_cast<double>(n) + args.epsilon);
  for (int64_t i = 0; i < n; ++i) {
    const float scaled = static_cast<float>((x[i] - mean) * factor) * args.scale[i];
    y[i] = args.bias ? scaled + args.bias[i] : scaled;
  }
}

// Whether the variance is in range, and large enough to drown the rounding error of the mean.
MG_INLINE bool suits_float32(float mean, float variance, float epsilon) {
  return variance < kInfinity && variance >= mean * mean * 0x1p-12F && variance + epsilon > 0x1p-100F;
}

[[gnu::flatten]] void norm(const NormArgs& args) {
  const int64_t n = args.columns;
  const float* scale = args.scale;
  const float* bias = args.bias;
  for (int64_t row = 0; row < args.rows; ++row) {
    const float* x = args.x + row * n;
    float* y = args.y + row * n;
    float total = 0;
    if (args.residual) {
      const float* residual = args.residual + row * n;
      total = sum(n, [&](int64_t i, int64_t left) {
        const Vec v = load_up_to(x + i, left) + load_up_to(residual + i, left);
        store_up_to(y + i, v, left);
        return v;
      });
      x = y;
    } else if (bias) {
      total = sum(n, [&](int64_t i, int64_t left) { return load_up_to(x + i, left); });
    }
    // A second pass, because the mean of squares loses the variance of a row that is far from zero.
    const float mean = bias ? total / static_cast<float>(n) : 0;
    const float squares = sum(n, [&](int64_t i, int64_t left) {
      const Vec centred = load_up_to(x + i, left, mean) - mean;
      return centred * centred;
    });
    const float variance = squares / static_cast<float>(n);
    if (!suits_float32(mean, variance, args.epsilon)) {
      norm_in_float64(args, x, y);
      continue;
    }
    const float factor = 1 / __builtin_sqrtf(variance + args.epsilon);
    sweep(n, [&](int64_t i, int64_t left) {
      const Vec scaled = (load_up_to(x + i, left) - mean) * factor * load_up_to(scale + i, left);
      store_up_to(y + i, bias ? scaled + load_up_to(bias + i, left) : scaled, left);
    });
  }
}

[[gnu::flatten]] void softmax(const float* x, float* y, int64_t rows, int64_t n) {
  for (int64_t row = 0; row < rows; ++row, x += n, y += n) {
    // A NaN may be missed here, but reaches the sum.
    const float top = fold(
        n, -kInfinity, [](Vec a, Vec b) { return at_least(a, b); },
        [&](int64_t i, int64_t left) { return load_up_to(x + i, left, -kInfinity); });
    const float factor = 1 / sum(n, [&](int64_t i, int64_t left) {
                           const Vec power =
                               exp2_flushed((load_up_to(x + i, left, -kInfinity) - top) * kLog2E);
                           store_up_to(y + i, power, left);
                           return power;
                         });
    sweep(n, [&](int64_t i, int64_t left) { store_up_to(y + i, load_up_to(y + i, left) * factor, left); });
  }
}

}  // namespace

const NormKernels norm_kernels = {norm, softmax};

}  // namespace mg::cpu::MG_ISA
