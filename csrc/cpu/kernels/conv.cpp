#include "cpu/kernels/conv.h"

#include "cpu/kernels/tile.h"

namespace mg::cpu::MG_ISA {
namespace {

// Each transform is a one-dimensional one, applied down the columns and then along the rows.

// Interpolates at 0, 1, -1 and infinity.
struct Winograd2 {
  static constexpr int kTile = 2;
  static constexpr int kPatch = 4;

  static MG_INLINE void weights(const Vec* g, Vec* u) {
    u[0] = g[0];
    u[1] = (g[0] + g[2] + g[1]) * 0.5F;
    u[2] = (g[0] + g[2] - g[1]) * 0.5F;
    u[3] = g[2];
  }
  static MG_INLINE void input(const Vec* d, Vec* v) {
    v[0] = d[0] - d[2];
    v[1] = d[2] + d[1];
    v[2] = d[2] - d[1];
    v[3] = d[3] - d[1];
  }
  static MG_INLINE void output(const Vec* m, Vec* y) {
    y[0] = m[0] + m[1] + m[2];
    y[1] = m[1] - m[2] + m[3];
  }
};

// Interpolates at 0, a, -a, b, -b and infinity. Points on either side of 1 lose fewer digits than the usual 1
// and 2, and cost the same with fused multiply-adds.
struct Winograd4 {
  static constexpr int kTile = 4;
  static constexpr int kPatch = 6;
  static constexpr float kA = 0.625F;
  static constexpr float kB = 1.5F;
  static constexpr float kA2 = kA * kA;
  static constexpr float kB2 = kB * kB;

  static MG_INLINE void weights(const Vec* g, Vec* u) {
    constexpr float kScaleA = 1 / (2 * kA2 * (kA2 - kB2));
    constexpr float kScaleB = 1 / (2 * kB2 * (kB2 - kA2));
    u[0] = g[0] * (1 / (kA2 * kB2));
    u[1] = (g[0] + kA2 * g[2] + kA * g[1]) * kScaleA;
    u[2] = (g[0] + kA2 * g[2] - kA * g[1]) * kScaleA;
    u[3] = (g[0] + kB2 * g[2] + kB * g[1]) * kScaleB;
    u[4] = (g[0] + kB2 * g[2] - kB * g[1]) * kScaleB;
    u[5] = g[2];
  }
  static MG_INLINE void input(const Vec* d, Vec* v) {
    const Vec even_a = d[4] - kB2 * d[2];
    const Vec odd_a = d[3] - kB2 * d[1];
    const Vec even_b = d[4] - kA2 * d[2];
    const Vec odd_b = d[3] - kA2 * d[1];
    v[0] = d[4] - (kA2 + kB2) * d[2] + (kA2 * kB2) * d[0];
    v[1] = even_a + kA * odd_a;
    v[2] = even_a - kA * odd_a;
    v[3] = even_b + kB * odd_b;
    v[4] = even_b - kB * odd_b;
    v[5] = d[5] - (kA2 + kB2) * d[3] + (kA2 * kB2) * d[1];
  }
  static MG_INLINE void output(const Vec* m, Vec* y) {
    const Vec even_a = m[1] + m[2];
    const Vec odd_a = m[1] - m[2];
    const Vec even_b = m[3] + m[4];
    const Vec odd_b = m[3] - m[4];
    y[0] = m[0] + even_a + even_b;
    y[1] = kA * odd_a + kB * odd_b;
    y[2] = kA2 * even_a + kB2 * even_b;
    y[3] = m[5] + (kA2 * kA) * odd_a + (kB2 * kB) * odd_b;
  }
};

template <int From, int To, void Transform(const Vec*, Vec*), class Read, class Write>
MG_INLINE void transform_square(const Read& read, const Write& write) {
  Vec half_done[To][From];
  for (int x = 0; x < From; ++x) {
    Vec from[From];
    Vec to[To];
    MG_UNROLL
    for (int y = 0; y < From; ++y) from[y] = read(y * From + x);
    Transform(from, to);
    MG_UNROLL
    for (int y = 0; y < To; ++y) half_done[y][x] = to[y];
  }
  for (int y = 0; y < To; ++y) {
    Vec to[To];
    Transform(half_done[y], to);
    MG_UNROLL
    for (int x = 0; x < To; ++x) write(y, x, to[x]);
  }
}

template <class W>
void transform_weights(const float* panel, int64_t channels, float* points, int64_t point_stride) {
  for (int64_t c = 0; c < channels; ++c, panel += 9 * kPanelWidth, points += kPanelWidth) {
    for (int64_t i = 0; i < kPanelWidth; i += kLanes) {
      transform_square<3, W::kPatch, W::weights>(
          [&](int tap) { return load(panel + tap * kPanelWidth + i); },
          [&](int y, int x, Vec v) { store(points + (y * W::kPatch + x) * point_stride + i, v); });
    }
  }
}

// Magnitudes are ordered as their bits are, with NaN above infinity.
MG_INLINE Vec larger_magnitude(Vec magnitude, Vec v) {
  const auto a = bit_cast<IntVec>(magnitude);
  const auto b = bit_cast<IntVec>(abs(v));
  return bit_cast<Vec>(a > b ? a : b);
}

MG_INLINE float largest_lane(Vec magnitudes) {
  return reduce(magnitudes, [](Vec a, Vec b) { return larger_magnitude(a, b); });
}

float largest_magnitude(const float* pixel, int64_t channels) {
  Vec largest{};
  for (int64_t c = 0; c < channels; c += kLanes) largest = larger_magnitude(largest, load(pixel + c));
  return largest_lane(largest);
}

template <class W>
PatchMagnitudes transform_input(const float* const* patch, int64_t channels, float* points,
                                int64_t point_stride) {
  Vec largest{};
  Vec middle[4] = {};
  for (int64_t c = 0; c < channels; c += kLanes) {
    MG_UNROLL
    for (int i = 0; i < 4; ++i) {
      const int pixel = (W::kTile / 2 + i / 2) * W::kPatch + W::kTile / 2 + i % 2;
      middle[i] = larger_magnitude(middle[i], load(patch[pixel] + c));
    }
    transform_square<W::kPatch, W::kPatch, W::input>(
        [=, &largest](int pixel) {
          // The next tile lies just to the right.
          prefetch<2>(address_of(patch[pixel] + c) + W::kTile * channels * sizeof(float));
          const Vec v = load(patch[pixel] + c);
          largest = larger_magnitude(largest, v);
          return v;
        },
        [=](int y, int x, Vec v) { store(points + (y * W::kPatch + x) * point_stride + c, v); });
  }
  return {largest_lane(largest),
          largest_lane(at_most(at_most(middle[0], middle[1]), at_most(middle[2], middle[3])))};
}

template <class W>
void transform_output(const float* points, int64_t point_stride, int64_t channels,
                      const WinogradKernels::Output& output) {
  // A copy, which the stores cannot be thought to change.
  const WinogradKernels::Output to = output;
  for (int64_t c = 0; c < channels; c += kLanes) {
    const Vec bias = to.epilogue.bias ? load(to.epilogue.bias + c) : Vec{};
    transform_square<W::kPatch, W::kTile, W::output>(
        [&](int point) { return load(points + point * point_stride + c); },
        [&](int y, int x, Vec v) {
          if (y >= to.height || x >= to.width) return;
          const int64_t offset = y * to.row_stride + x * to.pixel_stride + c;
          prefetch<2>(address_of(to.pixels + offset) + W::kTile * to.pixel_stride * sizeof(float));
          if (to.epilogue.residual) v += load(to.epilogue.residual + offset);
          store(to.pixels + offset, clamp(v + bias, to.epilogue.low, to.epilogue.high));
        });
  }
}

template <class W>
constexpr WinogradKernels kWinograd = {transform_weights<W>, transform_input<W>, largest_magnitude,
                                       transform_output<W>};

// A point takes the pixels times the coefficients of the polynomial that is zero at all the other nodes.
PatchMagnitudes transform_line_input(const float* const* patch, int64_t channels, float* points,
                                     int64_t point_stride) {
  constexpr float kSquares[] = {kLineNodes[1] * kLineNodes[1], kLineNodes[3] * kLineNodes[3],
                                kLineNodes[5] * kLineNodes[5]};
  Vec largest[3] = {};  // in pixel 2, in pixel 3, and in the others
  for (int64_t c = 0; c < channels; c += kLanes) {
    Vec d[kLinePoints];
    MG_UNROLL
    for (int i = 0; i < kLinePoints; ++i) {
      d[i] = load(patch[i] + c);
      Vec& magnitude = largest[i == 2 || i == 3 ? i - 2 : 2];
      magnitude = larger_magnitude(magnitude, d[i]);
    }
    MG_UNROLL
    for (int pair = 0; pair < 3; ++pair) {
      const float sum = kSquares[(pair + 1) % 3] + kSquares[(pair + 2) % 3];
      const float product = kSquares[(pair + 1) % 3] * kSquares[(pair + 2) % 3];
      const Vec even = d[6] - sum * d[4] + product * d[2];
      const Vec odd = d[5] - sum * d[3] + product * d[1];
      store(points + (2 * pair + 1) * point_stride + c, even + kLineNodes[2 * pair + 1] * odd);
      store(points + (2 * pair + 2) * point_stride + c, even - kLineNodes[2 * pair + 1] * odd);
      if (pair == 0) store(points + c, even - kSquares[0] * (d[4] - sum * d[2] + product * d[0]));
    }
  }
  return {largest_lane(larger_magnitude(larger_magnitude(largest[0], largest[1]), largest[2])),
          largest_lane(at_most(largest[0], largest[1]))};
}

void transform_line_output(const float* points, int64_t point_stride, int64_t channels, float* pixels,
                           int64_t pixel_stride, int64_t count, const Epilogue& given) {
  const Epilogue epilogue = given;
  for (int64_t c = 0; c < channels; c += kLanes) {
    const Vec bias = epilogue.bias ? load(epilogue.bias + c) : Vec{};
    Vec y[kLineTile] = {load(points + c)};
    MG_UNROLL
    for (int point = 1; point < kLinePoints; point += 2) {
      const float node = kLineNodes[point];
      const Vec plus = load(points + point * point_stride + c);
      const Vec minus = load(points + (point + 1) * point_stride + c);
      y[0] += plus + minus;
      y[1] += node * (plus - minus);
      y[2] += node * node * (plus + minus);
      y[3] += node * node * node * (plus - minus);
    }
    MG_UNROLL
    for (int i = 0; i < kLineTile; ++i) {
      if (i >= count) break;
      if (epilogue.residual) y[i] += load(epilogue.residual + i * pixel_stride + c);
      store(pixels + i * pixel_stride + c, clamp(y[i] + bias, epilogue.low, epilogue.high));
    }
  }
}

void add_to(float* sums, const float* terms, int64_t count) {
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) store(sums + i, load(sums + i) + load(terms + i));
  // The next call often overlaps this one, and would have to wait for a masked store.
  for (; i < count; ++i) sums[i] += terms[i];
}

}  // namespace

const ConvKernels conv_kernels = {kLanes,
                                  kWinograd<Winograd2>,
                                  kWinograd<Winograd4>,
                                  {transform_line_input, transform_line_output},
                                  add_to};

}  // namespace mg::cpu::MG_ISA
