// Depthwise convolution, which has no depth to fill a word with. `Term::add(sum, pixel, count, weights)`
// widens a vector of channels, and adds its product with the weights.
#pragma once

#include "cpu/kernels/narrow/finish.h"

namespace mg::cpu::MG_ISA {
namespace {

template <class Term, int Vectors>
MG_INLINE void sum_taps(const DepthwiseBlock& block, int64_t pixel, int64_t channel, int64_t count,
                        uint32_t* to) {
  UintVec sums[kWays][Vectors] = {};
  const int64_t vector_bytes = block.taps * static_cast<int64_t>(sizeof(Vec));
  const std::byte* weights = block.weights + channel / kLanes * vector_bytes;
  const std::byte* const* sources = block.sources + pixel;
  for (int64_t tap = 0; tap < block.taps; ++tap, sources += kDepthwisePixels, weights += sizeof(Vec)) {
    MG_UNROLL
    for (int v = 0; v < Vectors; ++v) {
      const auto factors = load<UintVec>(weights + v * vector_bytes);
      MG_EACH_WAY Term::add(sums[way][v], sources[way] + (channel + v * kLanes) * Term::kSize, count,
                            factors);
    }
  }
  MG_EACH_WAY {
    MG_UNROLL
    for (int v = 0; v < Vectors; ++v) store(to + way * kSumColumns + v * kLanes, sums[way][v]);
  }
}

template <class Term>
void convolve_channels(const DepthwiseBlock& block) {
  const WordTarget& target = block.target;
  alignas(kCacheLine) uint32_t sums[kDepthwisePixels * kSumColumns];
  for (int64_t first = 0; first < target.columns; first += kSumColumns) {
    const int64_t count = lesser(kSumColumns, target.columns - first);
    for (int64_t pixel = 0; pixel < target.row_count; pixel += kWays) {
      uint32_t* lines = sums + pixel * kSumColumns;
      int64_t at = 0;
      for (; at + 2 * kLanes <= count; at += 2 * kLanes)
        sum_taps<Term, 2>(block, pixel, first + at, kLanes, lines + at);
      for (; at < count; at += kLanes)
        sum_taps<Term, 1>(block, pixel, first + at, lesser(kLanes, count - at), lines + at);
    }
    finish_tile<Term::kOperand>(target, {sums, nullptr, {0, target.row_count}, {first, count}});
  }
}

template <DType Half>
struct HalfTerm {
  static constexpr DType kOperand = Half;
  static constexpr int64_t kSize = 2;
  static MG_INLINE void add(UintVec& sum, const std::byte* pixel, int64_t count, UintVec weights) {
    const Vec x = widen_halves(Half, load_lanes<ShortVec>(pixel, count));
    sum = bit_cast<UintVec>(bit_cast<Vec>(sum) + x * bit_cast<Vec>(weights));
  }
};

}  // namespace
}  // namespace mg::cpu::MG_ISA
